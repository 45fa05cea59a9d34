import enum
from collections import Counter, OrderedDict, defaultdict, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markupsafe import Markup
from werkzeug.datastructures import MultiDict

from flask_jobs import InvalidArguments
from flask_jobs.model import limits
from flask_jobs.model.values import codec

BERLIN = ZoneInfo("Europe/Berlin")
ZONES = st.sampled_from([None, UTC, BERLIN, timezone(timedelta(hours=-3, minutes=-30))])
HASHABLE = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(),
    st.sampled_from(["$", "v", "\0"]),
    st.binary(),
    st.uuids(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.times(timezones=ZONES),
    st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1), timezones=ZONES),  # noqa: DTZ001
    st.timedeltas(),
    st.text("ab/.é").map(Path),
)
VALUES = st.recursive(
    HASHABLE,
    lambda inner: st.one_of(
        st.lists(inner),
        st.lists(inner).map(tuple),
        st.sets(HASHABLE),
        st.frozensets(HASHABLE),
        st.dictionaries(HASHABLE | st.tuples(HASHABLE), inner),
    ),
    max_leaves=10,
)


def typed(value):
    """`value` in a form that is equal only to one of the same types throughout."""
    if isinstance(value, dict):
        return [(typed(key), typed(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [typed(item) for item in value]
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    return repr(value)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(VALUES)
def test_a_value_comes_back_equal_and_of_the_same_type(value):
    restored = codec.decode(codec.encode(value, "it"))
    assert restored == value
    assert typed(restored) == typed(value)


@pytest.mark.parametrize(
    "value",
    [
        {"$": "path", "v": "/etc"},
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=BERLIN),
        [date(2030, 1, 1), time(2, 30), Decimal("1.10"), 1.0, 1, True],
    ],
)
def test_look_alikes_are_kept_apart(value):
    assert typed(codec.decode(codec.encode(value, "it"))) == typed(value)


class Day(date):
    pass


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (Markup("<b>"), "<b>"),
        (Counter("aab"), {"a": 2, "b": 1}),
        (defaultdict(list, {Markup("a"): [1]}), {"a": [1]}),
        (OrderedDict(b=1, a=2), {"b": 1, "a": 2}),
        (Day(2030, 1, 1), date(2030, 1, 1)),
    ],
)
def test_a_subclass_of_a_plain_type_is_stored_as_that_type(value, plain):
    assert typed(codec.decode(codec.encode(value, "it"))) == typed(plain)


class Colour(enum.StrEnum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (float("nan"), "nan is not a finite number"),
        (float("inf"), "inf is not a finite number"),
        (Decimal("NaN"), "not a finite number"),
        (object(), "type object cannot be stored"),
        (Colour.RED, "type Colour"),
        (MultiDict([("a", 1), ("a", 2)]), "would lose values"),
        (namedtuple("Point", "x")(1), "type Point"),
        ("\ud800", "surrogates"),
        pytest.param(10**5000, "digits", id="huge integer"),
    ],
)
def test_what_would_not_come_back_the_same_is_refused_naming_the_argument(value, cause):
    with pytest.raises(InvalidArguments, match=f"argument 'order' of ship: .*{cause}"):
        codec.encode_call("ship", [1, {"deep": [value]}], {}, ["count", "order"])
    with pytest.raises(InvalidArguments, match=f"argument 'note' of ship: .*{cause}"):
        codec.encode_call("ship", [], {"note": value})


def test_the_size_limit_counts_bytes():
    assert codec.decode(codec.encode("x" * (limits.VALUE_BYTES - 2), "it"))
    with pytest.raises(InvalidArguments, match="over the limit of 1 MiB"):
        codec.encode("é" * (limits.VALUE_BYTES // 2), "it")


def test_a_small_value_that_expands_without_end_is_refused():
    value = [1]
    for _ in range(60):
        value = [value, value]
    with pytest.raises(InvalidArguments, match="over the limit of 1 MiB"):
        codec.encode(value, "it")


def test_nesting_is_limited():
    value = 0
    for _ in range(limits.NESTING):
        value = (value,)
    assert codec.decode(codec.encode_call("job", [value], {"also": value}))[0] == [value]
    with pytest.raises(InvalidArguments, match="nested more than 64 deep"):
        codec.encode([value], "it")


def test_a_value_that_contains_itself_is_refused():
    value = []
    value.append(value)
    with pytest.raises(InvalidArguments, match="contains itself"):
        codec.encode(value, "it")
