"""However an app sets up logging, a failure goes where its views' errors go, once."""

import pytest

SOURCE = """
    import logging, logging.config

    def to_file():
        return logging.FileHandler("errors.log")

    FILE = {"handlers": {"file": {"class": "logging.FileHandler", "filename": "errors.log"}}}
    SETUP

    @jobs.job(attempts=1)
    def fail():
        raise ValueError("no such order")
"""
CONFIG = "logging.config.dictConfig({'version': 1, %s})"
OURS = "logging.getLogger('flask_jobs')"


@pytest.mark.parametrize(
    ("setup", "in_file", "on_console"),
    [
        ("", 0, 1),
        ("app.logger.name", 0, 1),
        (CONFIG % "", 0, 1),
        (CONFIG % "**FILE, 'root': {'handlers': ['file']}", 1, 0),
        (CONFIG % "**FILE, 'loggers': {'app': {'handlers': ['file']}}", 1, 0),
        ("app.logger.addHandler(to_file())", 1, 1),
        ("app.logger = logging.getLogger('shop'); app.logger.addHandler(to_file())", 1, 0),
        ("app.logger.handlers[0].addFilter(lambda record: request.url)", 0, 1),
        ("app.logger.addFilter(lambda record: request.url)", 0, 1),
        ("app.logger.name; logging.basicConfig()", 0, 1),
        (f"app.logger.addHandler(to_file()); {OURS}.addHandler(to_file())", 1, 1),
        (f"app.logger.addHandler(to_file()); {OURS}.setLevel('CRITICAL')", 0, 0),
    ],
)
def test_a_failure_is_logged_once_in_each_place(project, setup, in_file, on_console):
    project.write(SOURCE.replace("SETUP", setup))
    (log := project.folder / "errors.log").touch()
    work = "stop = threading.Event(); job_failed.connect(lambda *a, **k: stop.set(), weak=False)"
    code = f"from app import *; {work}; fail.enqueue(); jobs.run_and_block(app, stop=stop)"
    process = project.python("-c", code)
    assert process.wait(60) == 0
    counts = [text.count("ended as failed") for text in (log.read_text(), process.output)]
    assert counts == [in_file, on_console]
