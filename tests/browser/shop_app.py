"""The app that the browser visits. Its jobs wait for files that the test makes."""

from pathlib import Path

from flask import Flask
from flask_wtf import CSRFProtect
from werkzeug.middleware.proxy_fix import ProxyFix

from flask_jobs import JobScheduler, current_run

app = Flask(__name__)
app.config["SECRET_KEY"] = "only for tests"
app.config.from_prefixed_env()
app.wsgi_app = ProxyFix(app.wsgi_app, x_host=1, x_prefix=1)
CSRFProtect(app)
jobs = JobScheduler(app)
app.register_blueprint(jobs.blueprint)


@jobs.job
def import_products(source):
    for step in (1, 2):
        current_run.log(f"Step {step} of {source}")
        current_run.progress(step, 4)
        while not Path(f"after-step-{step}").exists():
            current_run.sleep(0.05)
    return {"source": source}


@jobs.monthly(title="Send the report")
def send_report():
    return Path("report.txt").read_text()


def pack():
    while not Path("packed").exists():
        current_run.sleep(0.05)


@jobs.job
def ship():
    current_run.step("charge", str, "receipt 7")
    current_run.step("pack", pack)
    return current_run.wait_for("shipped")
