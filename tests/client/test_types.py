"""Enums, dataclasses, named tuples and pydantic models, as arguments and results."""

import subprocess
import sys
import types
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import Enum, StrEnum
from ipaddress import IPv4Address
from typing import Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr
from sqlalchemy.orm import DeclarativeBase, Mapped, MappedAsDataclass, mapped_column

from flask_jobs import InvalidArguments, InvalidValue
from flask_jobs.model.values import codec

pytestmark = pytest.mark.sqlite_only

T = TypeVar("T")


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Status(StrEnum):
    PAID = "paid"


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclass(frozen=True)
class Line:
    colour: Colour
    price: Decimal


@dataclass
class Order:
    lines: list[Line]
    notes: dict = field(default_factory=dict)
    total: Decimal = field(init=False)

    def __post_init__(self):
        self.total = sum(line.price for line in self.lines)


@dataclass
class Page(Generic[T]):
    items: list[T]


class Hook(BaseModel):
    model_config = ConfigDict(strict=True)

    url: HttpUrl = Field(alias="URL")
    source: IPv4Address | None = None
    where: Point | None = None
    id: UUID = Field(default_factory=uuid4)


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    name: str


@dataclass
class Kitten(Cat):
    pass


class Login(BaseModel):
    password: SecretStr


class Tenanted(BaseModel):
    _tenant: str = ""

    def of(self, tenant):
        self._tenant = tenant
        return self


class Base(MappedAsDataclass, DeclarativeBase):
    pass


class User(Base):
    __tablename__ = "users"
    id: Mapped[int] = mapped_column(primary_key=True)


LINE = Line(Colour.RED, Decimal("1.10"))
NOON = datetime(2030, 1, 7, 12, tzinfo=ZoneInfo("Europe/Berlin"))
HOOK = Hook(URL=HttpUrl("https://example.com/in"), source=IPv4Address("10.0.0.1"))


def echo(jobs, hint, seen):
    def echo(value: hint) -> hint:
        seen.append(value)
        return value

    return jobs.job(echo, attempts=1)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Colour, Colour.RED),
        (Literal[Status.PAID], Status.PAID),
        (Point, Point(1, 2)),
        (Order, Order([LINE], {"at": NOON, "tags": {"a"}})),
        (Hook, HOOK),
        (RootModel[list[Colour]], RootModel[list[Colour]]([Colour.RED])),
        (Page[Line], Page([LINE])),
        (list[Line | Point | None], [LINE, Point(1), None]),
        (dict[Colour, tuple[Point, ...]], {Colour.RED: (Point(1),)}),
        (dict[Point, str], {Point(1, 2): "here"}),
        (frozenset[Line], frozenset([LINE])),
        (Line | str, "text"),
        (Cat | dict, {"name": "Tom", "age": 3}),
        (Iterable[Line], [LINE]),
        ("Order | None", Order([])),
    ],
)
def test_a_value_comes_back_as_its_annotation_says(jobs, drain, hint, value):
    run = echo(jobs, hint, seen := []).enqueue(value)
    drain()
    assert [repr(found) for found in (*seen, *run.args, run.refresh().result)] == [repr(value)] * 3


def test_only_plain_data_is_stored_and_a_models_unset_fields_stay_unset(jobs, shop):
    run = echo(jobs, tuple[Line, Point, Hook], []).enqueue((LINE, Point(1), HOOK))
    [(line, point, _)], _ = codec.decode(run.record.arguments)
    assert (line, point) == ({"colour": "red", "price": Decimal("1.10")}, {"x": 1, "y": 0})
    assert "where" not in run.args[0][2].model_fields_set


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (int, LINE, "unless the annotation names that type"),
        (Line, {"colour": "green", "price": 1}, "colour: input should be 'red' or 'blue'"),
        (Cat | Dog, Dog("Rex"), "type Dog would come back as Cat"),
        (Cat, Kitten("Tom"), "type Kitten would come back as Cat"),
        (Point, Point("1"), "field 'x' of Point would come back changed"),
        (Login, Login(password="hunter2"), "field 'password' of Login would come back changed"),
        (Cat, {"name": "Tom", "age": 3}, "age: unexpected"),
        (Cat | dict, {"name": "Tom"}, "would come back as another type"),
        (Tenanted, Tenanted().of("acme"), "'_tenant' of Tenanted is not a field"),
        (User, User(7), "pass its id"),
        (Page[User], Page([User(7)]), "Pass its id"),
    ],
)
def test_what_would_not_come_back_the_same_is_refused(jobs, shop, hint, value, cause):
    with pytest.raises(InvalidArguments, match=f"argument 'value' of echo: .*{cause}"):
        echo(jobs, hint, []).enqueue(value)


def test_other_annotations_check_and_change_nothing(jobs, shop):
    assert echo(jobs, str, []).enqueue_many([(7,), (Status.PAID,)])[0].args == (7,)
    assert repr(jobs.runs.list()[0].args) == "('paid',)"


def test_schedules_events_and_messages_take_them_too(jobs, drain):
    seen = []

    @jobs.on("painted")
    @jobs.every("1h", args=[Colour.RED])
    def paint(colour: Colour | None = None, **more: Line):
        seen.append(colour or more["line"])

    @jobs.consumer("lines")
    def take(line: Line):
        seen.append(line)

    jobs.emit("painted", line=LINE)
    jobs.send("lines", {"colour": "red", "price": "1.10"})
    jobs.schedules.save("blue", job=paint, every="1h", kwargs={"colour": Colour.BLUE})
    with pytest.raises(InvalidValue, match="should be 'red' or 'blue'"):
        jobs.schedules.save("blue", kwargs={"colour": "green"})
    drain()
    assert Counter(seen) == {LINE: 2, Colour.RED: 1, Colour.BLUE: 1}


def test_stored_data_that_the_new_code_cannot_take_fails_the_attempt(jobs, drain, make_app, shop):
    run = echo(jobs, str, []).enqueue("green")
    deployed = make_app(shop.config["JOBS_DATABASE_URL"])
    echo(jobs, Colour, seen := [])
    drain(deployed)
    assert "Cannot rebuild argument 'value' of echo" in run.refresh().error
    assert (seen, run.args) == ([], ("green",))


@pytest.mark.parametrize(
    ("returned", "result"),
    [
        (Counter("aa"), {"a": 2}),
        (Point(1, 2), (1, 2)),
        (subprocess.CompletedProcess([], 0), None),
        (float("nan"), None),
        pytest.param("x" * 2**20, None, id="too large"),
    ],
)
def test_what_a_job_returns_never_fails_its_run(jobs, drain, returned, result):
    job = jobs.job(lambda: returned, name="work")
    follower = job.using(after=(run := job.enqueue())).enqueue()
    drain()
    assert (follower.refresh().state, run.refresh().result) == ("succeeded", result)
    notes = [message.text for message in run.messages()]
    assert ["succeeded without a result" in note for note in notes] == [True] * (result is None)


def test_a_package_that_another_thread_is_importing_does_no_harm(jobs, shop, drain, monkeypatch):
    for name in ("pydantic.main", "sqlalchemy.orm", "sqlalchemy.util", "gevent.monkey"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))

    @jobs.on("counted")
    async def double(number: int) -> int:
        return 2 * number

    [run] = jobs.emit("counted", number=2)
    drain()
    assert run.refresh().result == 4
