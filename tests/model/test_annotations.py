"""Annotations that cannot be evaluated where they stand, as on each version of Python."""

import sys
import types
from textwrap import dedent

import pytest

from flask_jobs import InvalidArguments, event_emitted

pytestmark = pytest.mark.sqlite_only

IMPORTS = """
import collections
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING, Generic, NamedTuple, NotRequired, Protocol, TypedDict, TypeVar
from flask import g
from pydantic import BaseModel
from flask_jobs import current_run
if TYPE_CHECKING:
    from elsewhere import Missing
"""


@pytest.fixture
def load(jobs, monkeypatch):
    """`load(source)` imports a module whose annotations are unquoted, and evaluated late."""

    def load(source):
        monkeypatch.setitem(sys.modules, "late", module := types.ModuleType("late"))
        module.jobs = jobs
        future = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
        exec(future + IMPORTS + dedent(source), vars(module))
        return module

    return load


def test_a_job_may_name_a_later_class_and_what_only_a_type_checker_imports(load, drain):
    late = load("""
        @jobs.job
        def price(lines: list[Line], shop: Missing | None = None) -> Line | None:
            return Line(2 * lines[0].cents)

        @dataclass
        class Line:
            cents: int
    """)
    run = late.price.enqueue([late.Line(4)], shop="north")
    drain()
    assert run.refresh().result == late.Line(8)


def test_a_step_keeps_its_return_type_beside_a_parameter_that_cannot_be_resolved(load, drain):
    late = load("""
        def fetch(shop: Missing) -> Line:
            return Line(4)

        @jobs.job
        def price():
            return current_run.step("fetch", fetch, "north").cents

        @dataclass
        class Line:
            cents: int
    """)
    run = late.price.enqueue()
    drain()
    assert run.refresh().result == 4


def test_checking_a_schedule_does_not_settle_a_type_that_is_yet_to_be_defined(load, jobs, drain):
    late = load("""
        @jobs.daily(args=["red"])
        def paint(colour: Colour):
            return colour.name

        class Colour(Enum):
            RED = "red"
    """)
    runs = [jobs.schedules.run_now("paint"), late.paint.enqueue(late.Colour.RED)]
    drain()
    assert [run.refresh().result for run in runs] == ["RED", "RED"]


def test_hooks_guards_and_every_kind_of_job_may_have_such_annotations(load, jobs, shop, drain):
    shop.register_blueprint(jobs.blueprint)
    late = load("""
        import functools

        @jobs.before_enqueue
        def remember(job: Missing, meta: Missing) -> Missing:
            meta["shop"] = "north"

        @jobs.around_run
        def restore(run: Missing) -> Missing:
            g.shop = run.meta["shop"]
            yield

        @jobs.admin_guard
        def is_operator() -> Missing:
            return True

        class Task:
            def do_work(self, value: Missing) -> Missing:
                return g.shop

        def wrapped(value: Missing) -> Missing:
            return g.shop

        declared = [
            jobs.job(Task),
            jobs.job(Task().do_work),
            jobs.job(functools.partial(wrapped), name="partial"),
            jobs.consumer("mail")(functools.wraps(wrapped)(lambda *args: wrapped(*args))),
        ]
    """)
    runs = [job.enqueue(1) for job in late.declared]
    drain()
    assert [run.refresh().result for run in runs] == ["north"] * 4
    assert shop.test_client().get("/admin/jobs/jobs/Task").status_code == 200


def test_a_receiver_may_have_such_annotations(load, jobs, shop):
    late = load("""
        heard = []

        def hear(sender: Missing, event: Missing) -> Missing:
            heard.append(event)
    """)
    with event_emitted.connected_to(late.hear):
        jobs.emit("sold")
    assert late.heard == ["sold"]


CLASSES = """
    T = TypeVar("T")

    class Paint(TypedDict):
        colour: Colour
        shop: NotRequired[Missing]

    class Size(TypedDict, total=False):
        width: int

    class Tree(TypedDict):
        paint: Paint
        branches: list[Tree]

    @dataclass
    class Door:
        size: Size
        paint: Paint | None = None
        doors: list[Door] = field(default_factory=list)

    @dataclass
    class Gate(Door):
        maker: Missing = "Ada"

    @dataclass
    class Page(Generic[T]):
        items: list[T]
        size: Size

    class Tin(NamedTuple):
        paint: Paint
        litres: int = 1

    Point = collections.namedtuple("Point", "x y")

    @dataclass
    class Post:
        at: Point
        paint: Paint

    class Colour(Enum):
        RED = "red"

    class Order(BaseModel):
        shop: Missing

    class Sized(Protocol):
        width: int

    RED = Paint(colour=Colour.RED)
"""


def echo(load, hint, value):
    """A job that returns its argument, and the value of that type."""
    late = load(f"""{CLASSES}
    @jobs.job
    def echo(value: {hint}) -> {hint}:
        return value

    value = {value}
    """)
    return late.echo, late.value


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        ("Paint", "RED | {'shop': 'north'}"),
        ("list[Paint] | None", "[RED]"),
        ("Tree", "Tree(paint=RED, branches=[Tree(paint=RED, branches=[])])"),
        ("Door", "Door({'width': 2})"),
        ("Door", "Door({}, RED, [Door({}, RED)])"),
        ("Gate | str", "Gate({}, RED, maker='Bo')"),
        ("Page[Door]", "Page([Door({}, RED)], {'width': 2})"),
        ("Tin", "Tin(RED)"),
        ("Post", "Post(Point(1, 2), RED)"),
    ],
)
def test_a_typed_dict_comes_back_with_what_it_holds_and_what_holds_it(load, drain, hint, value):
    job, value = echo(load, hint, value)
    run = job.enqueue(value)
    drain()
    assert [repr(found) for found in (*run.args, run.refresh().result)] == [repr(value)] * 2


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        ("Paint", "{'colour': 'green'}", "colour: input should be 'red'"),
        ("Door", "Door({'depth': 2})", "size.depth: extra inputs"),
        ("Door", "Gate({})", "maker: extra inputs"),
        ("Order", "{'shop': 1}", "'Missing' is not defined"),
        ("tuple[Colour, Sized]", "(Colour.RED, 1)", ""),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_as_an_argument(load, shop, hint, value, cause):
    job, value = echo(load, hint, value)
    with pytest.raises(InvalidArguments, match=f"argument 'value' of echo: .*{cause}"):
        job.enqueue(value)


def test_plain_data_may_stand_for_a_dataclass_that_holds_a_typed_dict(load, drain):
    job, value = echo(load, "Door", "Door({'width': 2})")
    run = job.enqueue({"size": {"width": 2}})
    drain()
    assert run.refresh().result == value


def test_the_command_line_reads_a_typed_dict_inside_a_dataclass(load, jobs, shop):
    _, value = echo(load, "Door", "Door({'width': 2}, RED)")
    word = '{"size": {"width": 2}, "paint": {"colour": "red"}}'
    printed = shop.test_cli_runner().invoke(args=["jobs", "enqueue", "echo", word]).stdout
    assert jobs.runs.get(printed).args == (value,)
