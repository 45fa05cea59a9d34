"""The package changes nothing that it does not own, and pries only where a reviewer will look."""

import ast
import json
import sys
from pathlib import Path

import pytest

from tests.support.processes import PROJECT_ROOT

PACKAGE = PROJECT_ROOT / "flask_jobs"
MAY_PRY = ("compat/", "hosts/servers/")
LOGGING_HOOK = "logging.Filterer.filter"

BYTECODE = {"dis", "opcode", "co_code", "f_lasti", "tb_lasti", "__closure__", "getclosurevars"}
FRAMES = {
    *("_getframe", "_current_frames", "currentframe", "getouterframes", "getinnerframes"),
    *("inspect.stack", "inspect.trace", "walk_stack", "walk_tb", "extract_stack", "get_stack"),
    *("f_back", "f_builtins", "f_code", "f_globals", "f_lineno", "f_locals"),
    *("ag_frame", "cr_frame", "gi_frame", "tb_frame"),
    *("stack.callers", "stack.of_all_threads"),  # Our own, which return frames.
}
DOCUMENTED = {
    *("_asdict", "_field_defaults", "_fields", "_make", "_replace"),  # NamedTuple
    *("_get_current_object", "_thread", "_exit"),
}
NAMING = (ast.Attribute, ast.Subscript, ast.Import, ast.ImportFrom, ast.Call, ast.ClassDef)
TAKE_A_NAME = {"getattr", "hasattr", "setattr", "delattr", "attrgetter", "attribute", "get"}


def names_used(node):
    """What a node takes from a module or an object, each also as `owner.name` if that is known."""
    match node:
        case ast.Attribute(value=ast.Name(id=owner), attr=name):
            return [name, f"{owner}.{name}"]
        case ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(value=str(name))):
            return [name]
        case ast.Import(names=aliases):
            return [part for alias in aliases for part in alias.name.split(".")]
        case ast.ImportFrom(module=str(module), names=aliases):
            path, names = module.split("."), [alias.name for alias in aliases]
            return [*path, *names, *(f"{path[-1]}.{name}" for name in names)]
        case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=arguments):
            texts = [each.value for each in arguments if isinstance(each, ast.Constant)]
            return [text for text in texts if isinstance(text, str) and called in TAKE_A_NAME]
    return []


def members_defined(node):
    """The attributes that a node gives to one of the package's own classes."""
    match node:
        case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
            yield name
        case ast.ClassDef(body=body):
            for statement in body:
                match statement:
                    case (
                        ast.FunctionDef(name=name)
                        | ast.AsyncFunctionDef(name=name)
                        | ast.AnnAssign(target=ast.Name(id=name))
                        | ast.Assign(targets=[ast.Name(id=name)])
                    ):
                        yield name


def is_private(name):
    return name.startswith("_") and name.isidentifier() and not name.endswith("__")


def offences(sources):
    """`sources` has the text of each file, by its path in the package."""
    nodes = {
        path: [node for node in ast.walk(ast.parse(text)) if isinstance(node, NAMING)]
        for path, text in sources.items()
    }
    ordinary = [path for path in nodes if not path.startswith(MAY_PRY)]
    ours = {name for path in ordinary for node in nodes[path] for name in members_defined(node)}
    allowed = ours | DOCUMENTED

    def pries(name):
        return name in FRAMES or (is_private(name) and name not in allowed)

    return [
        f"{path}:{node.lineno} {name}"
        for path in nodes
        for node in nodes[path]
        for name in names_used(node)
        if name in BYTECODE or (pries(name) and not path.startswith(MAY_PRY))
    ]


def test_nothing_of_python_or_sqlalchemy_is_replaced_but_the_logging_hook(spawn, tmp_path):
    script = spawn([sys.executable, Path(__file__).with_name("support") / "guest_app.py"])
    assert script.wait(90) == 0
    by_package, by_script = json.loads((tmp_path / "replaced.json").read_text())
    assert by_script == [
        "os.getlogin",
        "socket.socket.listen",
        "sqlalchemy.util._collections.ThreadLocalRegistry.registry",
    ]
    assert set(by_package) <= {LOGGING_HOOK}


def test_no_bytecode_is_read_and_frames_and_private_names_stay_in_their_folders():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    assert "extension.py" in files
    assert offences({name: path.read_text() for name, path in files.items()}) == []


@pytest.mark.parametrize(
    "line", ["import dis", "from dis import Bytecode", "code.co_code", "getattr(f, '__closure__')"]
)
def test_bytecode_is_an_offence_anywhere(line):
    assert offences({"compat/stack.py": line})


@pytest.mark.parametrize(
    "line",
    [
        "sys._getframe(1)",
        "frame.f_back",
        "inspect.stack()",
        "from inspect import stack",
        "getattr(coroutine, 'cr_frame', None)",
        "session._new",
        "self._max_workers",
        "hasattr(thread, '_target')",
        "vars(thread)['_target']",
        "from werkzeug._reloader import run_with_reloader",
    ],
)
def test_a_frame_or_a_private_name_is_an_offence_outside_their_folders(line):
    assert offences({"worker/pool.py": line})
    assert not offences({"compat/stack.py": line, "hosts/servers/uwsgi.py": line})


def test_a_private_name_is_ours_only_if_an_ordinary_class_defines_it():
    definition, use = "class Job:\n    def _enqueue(self): ...", {"worker/pool.py": "job._enqueue"}
    assert not offences({"client/job.py": definition} | use)
    assert offences({"compat/celery.py": definition} | use)
