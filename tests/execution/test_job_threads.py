import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from flask import g
from flask_babel import Babel, force_locale, get_locale

from flask_jobs import current_run
from flask_jobs.execution.claim import current_claim
from flask_jobs.model.runs import Ending

pytestmark = pytest.mark.sqlite_only


def test_a_carried_function_has_the_run_and_an_app_context_of_its_own(jobs, shop, drain):
    closed = []
    shop.teardown_appcontext(lambda error: closed.append(g.pop("connection", None)))

    def fetch(number):
        current_run.log(f"{g.tenant} {number}")
        current_run.progress(1, 1)
        current_run.save_checkpoint("seen")
        g.mine = number

    @jobs.job
    def crawl():
        g.tenant, g.connection = "acme", "the job's"
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(current_run.carry(fetch), range(8)))
        return [current_run.checkpoint, "mine" in g, list(closed)]

    run = crawl.enqueue()
    drain()

    assert run.refresh().result == ["seen", False, [None] * 8]
    assert sorted(message.text for message in run.messages()) == [f"acme {n}" for n in range(8)]
    assert run.progress.percent == 100


def test_a_cancel_stops_the_threads_even_if_the_job_does_not_read_their_results(jobs, drain):
    done = []

    def fetch(number):
        done.append(number)
        if number == 2:
            run.cancel()
            current_claim.get().stop(Ending.CANCELLED)

    @jobs.job
    def crawl():
        with ThreadPoolExecutor(1) as pool:
            pool.map(current_run.carry(fetch), range(60))

    run = crawl.enqueue()
    drain()
    assert (done, run.refresh().state) == ([0, 1, 2], "cancelled")


def test_a_thread_without_the_run_is_warned_about_once(jobs, drain, caplog):
    def report():
        thread = threading.Thread(target=lambda: [current_run.progress(n) for n in range(3)])
        thread.start()
        thread.join()

    report()
    assert caplog.text == ""
    jobs.job(report, name="stray").enqueue_many([(), ()])
    drain()
    assert caplog.text.count("If stray started that thread, give it current_run.carry") == 1


def test_carried_calls_do_not_change_one_anothers_locale(jobs, shop, drain):
    Babel(shop)
    together = threading.Barrier(2, timeout=20)

    def mail(locale):
        with force_locale(locale):
            together.wait()
            used = str(get_locale())
            together.wait()
            return used

    @jobs.job
    def mail_all():
        with force_locale("en"), ThreadPoolExecutor(2) as pool:
            return [*pool.map(current_run.carry(mail), ["fr", "es"]), str(get_locale())]

    run = mail_all.enqueue()
    drain()
    assert run.refresh().result == ["fr", "es", "en"]
