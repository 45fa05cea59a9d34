import random
import uuid

import pytest

from flask_jobs.model.failures import ErrorCount, digests, groups, pattern_of

LONG = "x" * 400


def sizes(errors):
    counts = [ErrorCount(*digests("salt", "job", e), 1, str(n)) for n, e in enumerate(errors)]
    return [group.runs for group in groups(counts)]


@pytest.mark.parametrize(
    ("template", "common", "rare"),
    [
        ("Fail: Payment API: {} for order N", 503, 402),
        ("Fail: Bestellung N: Antwort {}", 503, 402),
        ("HTTPError: {} Server Error for url: /orders/N", 503, 500),
        ("OSError: [Errno {}] lost N", 104, 110),
        ("Fail: Card N declined ({})", "E1001", "E2002"),
        ("DatabaseError: {} in row N", "ORA-00001", "ORA-12541"),
        ("Fail: {} at N", "ConnectionRefusedError", "ConnectionAbortedError"),
        ("Fail: " + "1 " * 14 + "{} at N", 503, 402),
    ],
)
@pytest.mark.parametrize("counts", [[500, 1], [3, 2], [2, 1]])
def test_a_place_with_few_values_splits_a_group(template, common, rare, counts):
    codes = [common] * counts[0] + [rare] * counts[1]
    errors = [template.replace("N", str(n)).format(code) for n, code in enumerate(codes)]
    assert sizes(errors) == counts


@pytest.mark.parametrize("template", ["Order {} not found", "Failed with {}", "No order: {}"])
def test_a_place_with_many_values_does_not(template):
    assert sizes(f"Fail: {template.format(n)}" for n in range(1000)) == [1000]
    assert sizes(f"Fail: {template.format(n)}" for n in (402, 503)) == [2]
    draw = random.Random(1).randrange
    assert sizes(f"Fail: {template.format(draw(50))}" for _ in range(1000)) == [1000]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Http404: gone", "Http410: gone"),
        ("KeyError: 'name'", "KeyError: 'price'"),
        (f"Fail: {LONG} timed out", f"Fail: {LONG} was refused"),
    ],
)
def test_other_words_or_another_class_are_another_failure(one, other):
    assert sizes([one, other]) == [1, 1]


@pytest.mark.parametrize(
    ("template", "values"),
    [
        (
            "Order {} timed out",
            ["0b9e7f3c-aaaa-4bcd-9def-1a2b3c4d5e6f", "ABCDEFAB-1234-4abc-8abc-abcdefabcdef", 503],
        ),
        ("No mailbox {}.", ["ada@example.com", "o'neil+x@mail.example.co.uk", "bob7@example.org"]),
        ("No order_{}_x", [uuid.UUID(int=n * 7**44) for n in range(1, 20)]),
        ("No customer {}", ["cus_NffrFeUfNVaHib", "cus_9s6XKzkNRiz8i3", "Zq-_xwYtAbcdEFgh_KlmQw"]),
        ("No file /tmp/tmp{}", ["ab_cde7g", "a1b2c3d4"]),
        ("The balance is {}", [7, -1.5, "1,200.50"]),
        ("No charge {} found", ["ch_3NxYz", "ch_9abcd"]),
        ("<Order object at {}>", ["0x7f3a", "0xffff9c"]),
        ("Cannot reach http://{}/ at all", ["10.0.0.1:80", "192.168.1.20:8080"]),
        ("Due at {}", ["2030-01-07T12:00:00+00:00", "2031-11-30T01:02:03.456Z"]),
    ],
)
def test_errors_that_differ_only_in_their_subject_are_alike(template, values):
    assert len({pattern_of(f"Fail: {template.format(value)}") for value in values}) == 1
