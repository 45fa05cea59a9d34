"""A process with a Flask app and nothing else, to compare memory with."""

import threading

from flask import Flask

from tests.benchmarks.systems import Base


class System(Base):
    def __init__(self, url):
        self.app = Flask(__name__)

    def work(self):
        threading.Event().wait()
