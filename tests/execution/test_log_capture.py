"""What a job logs is stored as the app's own filters leave it."""

import copy
import io
import json
import logging
import logging.handlers
import queue
import re
import sys

import pytest

from flask_jobs import current_run

pytestmark = pytest.mark.sqlite_only


def redact(record):
    record.msg, record.args = re.sub(r"\d{16}", "[card]", record.getMessage()), ()
    return not getattr(record, "private", False)


@pytest.fixture
def logger(request):
    made = logging.getLogger(f"shop.{request.node.name}")
    made.setLevel(logging.INFO)
    return made


@pytest.fixture
def stored(jobs, logger, drain):
    def stored():
        @jobs.job
        def charge():
            for _ in range(2):
                logger.info("charging %s", "4242" * 4)
            logger.warning("for Ada", extra={"private": True})
            current_run.log("kept")

        run = charge.enqueue()
        drain()
        return [message.text for message in run.messages()]

    return stored


def handler(*filters, level=logging.NOTSET):
    made = logging.StreamHandler(io.StringIO())
    made.filters, made.level = list(filters), level
    return made


class Redacting(logging.StreamHandler):
    def filter(self, record):
        return super().filter(record) and redact(record)


def silent(*filters):
    (made := logging.NullHandler()).filters = list(filters)
    return made


@pytest.mark.parametrize(
    "set_up",
    [
        lambda logger: logger.addFilter(redact),
        lambda logger: logger.addHandler(handler(redact)),
        lambda logger: logger.addHandler(handler(redact, level=logging.ERROR)),
        lambda logger: logger.addHandler(logging.handlers.MemoryHandler(9, target=handler(redact))),
        lambda logger: logger.handlers.extend([handler(bool), handler(), handler(redact)]),
        lambda logger: logger.addHandler(Redacting(io.StringIO())),
        lambda logger: logger.addHandler(silent(redact)),
    ],
    ids=[
        "logger",
        "handler",
        "handler of a higher level",
        "handler behind another",
        "last of several",
        "method of a handler",
        "handler that never filters",
    ],
)
def test_a_filter_changes_and_drops_what_is_stored(logger, stored, set_up):
    set_up(logger)
    assert stored() == ["charging [card]", "charging [card]", "kept"]


@pytest.mark.parametrize(
    ("change", "line"),
    [
        (lambda text: re.sub(r"\d{16}", "[card]", text), 'INFO "Zoë" pays by [card]'),
        (lambda text: f"\x1b[32m{text}\x1b[0m", '"Zoë" pays by 4242424242424242'),
        (lambda text: json.dumps({"line": text}), '"Zoë" pays by 4242424242424242'),
    ],
    ids=["redacting", "colouring", "JSON"],
)
def test_nothing_is_stored_that_a_formatter_takes_out(jobs, logger, drain, change, line):
    class Formatter(logging.Formatter):
        def format(self, record):
            return change(f"{record.levelname} {super().format(record)}")

    logger.addHandler(own := handler())
    own.setFormatter(Formatter())
    run = jobs.job(lambda: logger.info('"Zoë" pays by %s', "4242" * 4), name="charge").enqueue()
    drain()
    assert [message.text for message in run.messages()] == [line]


class Replacing(logging.Formatter):
    def __init__(self, pattern):
        super().__init__()
        self.pattern = pattern

    def format(self, record):
        return re.sub(self.pattern, "*", super().format(record))


def test_each_formatter_that_would_write_a_line_has_its_say(logger, stored):
    others = {"ing": handler(level=logging.ERROR), "g": handler(logging.Filter("chat"))}
    for pattern, each in ({"char": handler(), r"\d+": handler()} | others).items():
        each.setFormatter(Replacing(pattern))
        logger.addHandler(each)
    assert stored() == ["*ging *", "*ging *", "for Ada", "kept"]


@pytest.mark.parametrize("sensitive", [False, True])
def test_a_formatter_cannot_write_a_masked_exception_again(jobs, logger, drain, sensitive):
    class AsJSON(logging.Formatter):
        def format(self, record):
            return json.dumps([record.msg, record.exc_info and str(record.exc_info[1])])

    logger.addHandler(own := handler())
    own.setFormatter(AsJSON())

    @jobs.job(sensitive=sensitive)
    def connect(url):
        try:
            raise ConnectionError(url)
        except ConnectionError:
            logger.exception("failed")

    run = connect.enqueue("hunter22" if sensitive else "redis://shop:hunter22@cache")
    drain()
    [message] = run.messages()
    assert "ConnectionError" in message.text
    assert "hunter22" not in message.text + own.stream.getvalue()


@pytest.mark.parametrize("is_on_handler", [False, True])
def test_a_filter_may_return_another_record(logger, stored, is_on_handler):
    def replace(record):
        return redact(other := copy.copy(record)) and other

    logger.addHandler(handler(replace)) if is_on_handler else logger.addFilter(replace)
    # Before Python 3.12, logging takes the record that a filter returns for a plain yes.
    line = "charging [card]" if sys.version_info >= (3, 12) else "charging 4242424242424242"
    assert stored() == [line, line, "kept"]


def test_a_filter_behind_a_queue_applies(logger, stored):
    listener = logging.handlers.QueueListener(queue.SimpleQueue(), handler(redact))
    logger.addHandler(logging.handlers.QueueHandler(listener.queue))
    listener.start()
    texts = stored()
    listener.stop()
    assert texts == ["charging [card]", "charging [card]", "kept"]


def test_masks_leave_a_record_in_the_shape_that_filters_expect(jobs, logger, drain):
    logger.addHandler(seen := handler(lambda record: not record.args.update(card="[card]")))
    facts = {"card": "4242", "url": "https://pay.example/?token=abc123"}
    jobs.job(lambda: logger.info("%(card)s at %(url)s", facts), name="charge").enqueue()
    drain()
    assert seen.stream.getvalue() == "[card] at https://pay.example/?token=********\n"


def test_a_filter_that_counts_sees_each_record_once(logger, stored):
    seen = []
    logger.propagate = False
    logger.addHandler(handler(lambda record: seen.append(record.msg) or seen.count(record.msg) < 2))
    assert [text[:7] for text in stored()] == ["chargin", "for Ada", "kept"]
    assert len(seen) == 3


def test_a_filter_that_only_chooses_between_handlers_drops_nothing(logger, stored):
    logger.addHandler(handler(lambda record: record.levelno < logging.WARNING))
    logger.addHandler(handler(level=logging.WARNING))
    logger.addHandler(handler(logging.Filter("audit")))
    logger.addHandler(handler(lambda record: record.url, level=logging.ERROR))
    assert len(stored()) == 4
