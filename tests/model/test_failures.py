import uuid

import pytest

from flask_jobs.model.failures import pattern_of

LONG = "x" * 400


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Fail: Payment gateway answered HTTP 503", "Fail: Payment gateway answered HTTP 402"),
        ("HTTPError: 503 Server Error for url: /a/1", "HTTPError: 500 Server Error for url: /a/1"),
        ("Fail: Stripe returned 429", "Fail: Stripe returned 401"),
        ("ApiError: status_code=404", "ApiError: status_code=410"),
        ("OSError: [Errno 104] lost", "OSError: [Errno 110] lost"),
        ("Fail: Gateway said 503", "Fail: Gateway said 402"),
        ("HTTPError: 503", "HTTPError: 402"),
        ("Fail: Unexpected answer from gateway: 503", "Fail: Unexpected answer from gateway: 402"),
        ("Fail: Card declined (E1001)", "Fail: Card declined (E2002)"),
        ("SMTPDataError: (451, b'no')", "SMTPDataError: (550, b'no')"),
        ("Fail: error_code=13", "Fail: error_code=14"),
        ("DatabaseError: ORA-00001", "DatabaseError: ORA-12541"),
        ("Fail: ConnectionRefusedError", "Fail: ConnectionAbortedError"),
        ("Http404: gone", "Http410: gone"),
        ("KeyError: 'name'", "KeyError: 'price'"),
        (f"Fail: {LONG} timed out", f"Fail: {LONG} was refused"),
    ],
)
def test_errors_that_mean_different_things_are_kept_apart(one, other):
    assert pattern_of(one) != pattern_of(other)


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
        ("No file /tmp/tmp{}", ["ab_cdefg", "a1b2c3d4"]),
        ("The balance is {}", [7, -1.5, "1,200.50"]),
        ("No charge {} found", ["ch_3NxYz", "ch_9abcd"]),
        ("<Order object at {}>", ["0x7f3a", "0xffff9c"]),
        ("Cannot reach http://{}/ at all", ["10.0.0.1:80", "192.168.1.20:8080"]),
        ("Due at {}", ["2030-01-07T12:00:00+00:00", "2031-11-30T01:02:03.456Z"]),
    ],
)
def test_errors_that_differ_only_in_their_subject_are_alike(template, values):
    assert len({pattern_of(f"Fail: {template.format(value)}") for value in values}) == 1
