"""Only `lifecycle/` changes the stage of a run."""

import ast
import re

import pytest

from tests.support.processes import PROJECT_ROOT

PACKAGE = PROJECT_ROOT / "flask_jobs"
_SETS_STAGE = re.compile(r"\bSET\b(?:(?!\bWHERE\b).)*\bstage =|INSERT INTO \S+\.runs\b", re.DOTALL)


def chosen_stages(tree):
    """The lines that give a record a stage, other than by copying another's."""
    return [
        given.value.lineno
        for given in ast.walk(tree)
        if isinstance(given, ast.keyword) and given.arg == "stage"
        if not (isinstance(given.value, ast.Attribute) and given.value.attr == "stage")
    ]


def stored_stages(tree):
    """The lines that write one to the database."""
    return [node.lineno for node in ast.walk(tree) if _is_statement(node) or _is_call(node)]


def _is_statement(node):
    return isinstance(node, ast.Constant) and _SETS_STAGE.search(str(node.value))


def _is_call(node):
    match node:
        case ast.Call(ast.Attribute(attr="insert" | "upsert"), [ast.Constant("runs"), *_]):
            return True
        case ast.Call(ast.Attribute(attr="update"), [ast.Constant("runs"), columns, *_]):
            # Columns that are not written out could be any.
            return not isinstance(columns, ast.Tuple) or "'stage'" in ast.unparse(columns)
    return False


def files_with(find):
    files = sorted(PACKAGE.rglob("*.py"))
    files = [file for file in files if file.parent.name != "migrations"]  # They keep each stage.
    return [str(f.relative_to(PACKAGE)) for f in files if find(ast.parse(f.read_text()))]


def test_only_the_transitions_choose_a_stage():
    assert files_with(chosen_stages) == ["lifecycle/transitions.py"]


def test_only_the_lifecycle_stores_a_stage():
    writers = ["attempts", "changes", "due_runs", "enqueuing", "holds"]
    assert files_with(stored_stages) == [f"lifecycle/{name}.py" for name in writers]


@pytest.mark.parametrize(
    "code",
    [
        "run._replace(stage='ready')",
        "db.rows(\"UPDATE flask_jobs.runs SET run_at = 0, stage = 'ready' WHERE id = :id\")",
        "db.update('runs', ('id', 'stage'), rows)",
        "db.update('runs', COLUMNS, rows)",
        "db.insert('runs', COLUMNS, rows)",
    ],
)
def test_each_way_of_writing_one_is_noticed(code):
    tree = ast.parse(code)
    assert chosen_stages(tree) + stored_stages(tree) == [1]
