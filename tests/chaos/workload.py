"""The runs that are asked for, and the visitors who ask the web processes for them."""

import itertools
import json
import queue
import threading
from http.client import HTTPConnection, HTTPException

from tests.chaos import terms

_BURST_EVERY = 15


def portion(random, number, size):
    """Lists of orders that come to at least `size` runs. A list is one request."""
    key = random.choice("abc")
    orders = [
        {"job": "slow", "calls": [[random.uniform(0.1, 0.6)] for _ in range(5)], "followers": 4},
        {"job": "flaky", "calls": [[random.randint(1, 2)] for _ in range(8)], "followers": 4},
        {"job": "doomed", "calls": [[]], "followers": 2},
        {"job": "limited", "calls": [[key]] * 12, "key": key},
        {"job": "once", "calls": [[]] * 3},
        {"job": "reporting", "calls": [[random.randint(1, 6)]]},
        {"job": "flow", "calls": [[random.choice([1, 4, 25])] for _ in range(3)]},
        {"job": "typed", "calls": [[]] * 6},
    ]
    if number % 3 == 0:
        orders.append({"job": "slow", "calls": [[terms.LEASE * 1.5]]})
    if number % _BURST_EVERY == 0:
        orders.append({"job": "rated", "calls": [[]] * 5 * terms.RATE})
    while (missing := size - sum(map(_size, orders))) > 0:
        count = min(missing, random.choice([1, 5, 40, 100]))
        orders.append({"job": "quick", "calls": [[]] * count})
    orders.append(
        {"job": "payment", "calls": [[]] * 8}
    )  # Beyond `size`: the last release has none.
    random.shuffle(orders)
    return [orders[start : start + 3] for start in range(0, len(orders), 3)]


def _size(order):
    return len(order["calls"]) + order.get("followers", 0)


class Visitors:
    """One for each web process. A request that fails is sent again, to whichever is free."""

    def __init__(self, ports):
        self._requests = queue.Queue()
        self.are_buying = True
        self._leave = threading.Event()
        self._threads = [threading.Thread(target=self._visit, args=(port,)) for port in ports]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exc_info):
        self._leave.set()
        for thread in self._threads:
            thread.join()

    def ask(self, requests):
        for orders in requests:
            self._requests.put(orders)

    @property
    def unanswered(self):
        return self._requests.unfinished_tasks

    def _visit(self, port):
        numbers = itertools.count()
        while not self._leave.is_set():
            try:
                orders = self._requests.get(timeout=0.3)
            except queue.Empty:
                # One order in four is rolled back. In request mode, it takes visitors to run jobs.
                order = {"job": "order", "commits": next(numbers) % 4 > 0}
                post(port, [order] if self.are_buying else [])
                continue
            if not (is_answered := post(port, orders)):
                self._requests.put(orders)
            self._requests.task_done()
            if not is_answered:
                self._leave.wait(0.2)


def post(port, orders):
    """The pid that has carried them out, or None."""
    status, body = ask(port, "POST", "/", json.dumps(orders))
    return int(body) if status == 200 else None


def ask(port, method, path, body=None, timeout=20):
    connection = HTTPConnection("127.0.0.1", port, timeout=timeout)
    try:
        connection.request(method, path, body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
    except (OSError, HTTPException):
        return None, b""
    finally:
        connection.close()
