"""`isolated=True` runs a job in a fresh process, which really is killed."""

import signal
import sys
from pathlib import Path

import pytest

from tests.support.servers import LAUNCHES, Launch
from tests.support.waiting import wait_until

SOURCE = """
    import ctypes, multiprocessing, subprocess

    def spin():
        helper = subprocess.Popen(["sleep", "100"])
        note("spin", helper=helper.pid)
        ctypes.PyDLL(None).sleep(100)  # C code that lets no other thread run.

    endless = jobs.job(name="endless", isolated=True)(lambda: spin())
    limited = jobs.job(name="limited", isolated=True, timeout=4, attempts=1)(lambda: spin())

    @jobs.job(isolated=True, retry_in=0)
    def resumes():
        print("to stdout", sys.stdin.read())
        current_run.log(f"from {current_run.checkpoint}")
        if current_run.checkpoint is None:
            current_run.progress(1, 2)
            current_run.save_checkpoint("half")
            wait_for("fail")
            raise ValueError("try again")
        current_run.progress(2, 2)
        return {"pid": os.getpid(), "app": current_app.name}

    @jobs.job(isolated=True, attempts=1)
    def exits():
        helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
        helper.start()
        note("exits", helper=helper.pid)
        os._exit(3)
"""

WHERE = """
    jobs = JobScheduler()

    @jobs.job(isolated=True)
    def where():
        note("where", shop=current_app.config.get("SHOP"), parent=os.getppid())

    def create_app(shop=None, /, **config):
        app = configured(Flask(__name__))
        app.config.update(config, SHOP=shop)
        jobs.init_app(app)
        return app

    @scheduler_started.connect
    def started(sender):
        where.enqueue()

    @job_finished.connect
    def finished(sender, run):
        note("finished", error=run.error, attempts=run.attempts)
"""


def is_gone(pid):
    """A zombie counts, since in a container nothing may be there to reap it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def assert_killed(*notes):
    for note in notes:
        wait_until(lambda note=note: is_gone(note.pid) and is_gone(note.helper), timeout=10)


def endings(run):
    return [attempt.ending for attempt in run.refresh().history()]


@pytest.mark.parametrize("host", ["worker", "gunicorn-gevent"])
def test_it_is_killed_with_what_it_started_on_cancel_and_on_shutdown(project, host):
    project.write(SOURCE, JOBS_SHUTDOWN_TIMEOUT=0)
    cancelled = project.app.endless.enqueue()
    process = project.worker() if host == "worker" else project.serve(host)
    project.wait("spin")
    interrupted = project.app.endless.enqueue()
    first, second = project.wait("spin", 2)
    cancelled.cancel()
    assert endings(cancelled.wait(30)) == ["cancelled"]
    assert_killed(first)
    assert not is_gone(second.pid)
    assert process.terminate() == 0
    assert (endings(interrupted), interrupted.state) == (["interrupted"], "queued")
    assert_killed(second)


def test_it_is_killed_at_its_timeout(project):
    project.write(SOURCE)
    run = project.app.limited.enqueue()
    project.worker()
    assert (endings(run.wait(30)), run.error) == (["timed out"], "It timed out after 4s.")
    assert_killed(*project.wait("spin"))


def test_it_dies_with_its_worker(project):
    project.write(SOURCE)
    project.app.endless.enqueue()
    worker = project.worker()
    [spin] = project.wait("spin")
    worker.send_signal(signal.SIGKILL)
    assert_killed(spin)


def test_its_progress_messages_and_checkpoint_are_stored_and_survive_a_retry(project):
    project.write(SOURCE)
    run = project.app.resumes.enqueue()
    worker = project.worker()
    wait_until(lambda: run.refresh().progress)
    assert (run.state, run.progress.done) == ("running", 1)
    project.open("fail")
    assert endings(run.wait(30)) == ["failed", "succeeded"]
    assert [message.text for message in run.messages()] == ["from None", "from half"]
    assert (run.progress.done, run.result["app"]) == (2, "app")
    assert run.result["pid"] != worker.pid
    assert 'raise ValueError("try again")' in run.history()[0].traceback
    assert worker.output.count("to stdout") == 2
    assert worker.output.count('raise ValueError("try again")') == 1


def test_a_job_that_ends_its_process_fails_and_the_worker_goes_on(project):
    project.write(SOURCE)
    run = project.app.exits.enqueue()
    worker = project.worker()
    assert run.wait(30).state == "failed"
    assert "exited with code 3" in run.error
    assert_killed(*project.notes("exits"))
    assert worker.running


def served(name, target):
    launch = LAUNCHES[name]
    return Launch(launch.server, launch.template.replace("{module}:app", target))


@pytest.mark.parametrize(
    ("launch", "more", "shop"),
    [
        pytest.param("gunicorn-sync-preload", "app = create_app('a')", "a", id="gunicorn"),
        pytest.param("gunicorn-gevent", "app = create_app('g')", "g", id="gevent"),
        pytest.param("uwsgi", "app = create_app()", None, id="uwsgi"),
        pytest.param("flask-run", "", None, id="factory"),
        pytest.param(
            served("gunicorn-sync", """'app:create_app("b", DEBUG=False)'"""),
            "",
            "b",
            id="factory with arguments",
        ),
        pytest.param(served("uwsgi", "'app:create_app()'"), "", None, id="uwsgi factory"),
        pytest.param(
            Launch("werkzeug", "python app.py {port}"),
            "app = create_app(sys.argv[0]); __name__ == '__main__' and app.run(port=sys.argv[1])",
            "app.py",
            id="main script",
        ),
        pytest.param(
            Launch("werkzeug", "python app.py {port}"),
            "__name__ == '__main__' and create_app('e').run(port=sys.argv[1])",
            "e",
            id="a call in a script",
        ),
        pytest.param(
            Launch("werkzeug", "python -m app {port}"),
            "app = create_app('c'); __name__ == '__main__' and app.run(port=sys.argv[1])",
            "c",
            id="python -m",
        ),
        pytest.param(
            Launch(
                "uwsgi",
                LAUNCHES["uwsgi"].template.replace("--module {module}:app", "--wsgi-file app.py"),
            ),
            "application = create_app('d')",
            "d",
            id="uwsgi file",
        ),
    ],
)
def test_the_child_finds_the_app_however_it_was_made(project, launch, more, shop):
    project.write(f"{WHERE}    {more}", with_app=False)
    project.serve(launch)
    [finished] = project.wait("finished")
    assert finished.error is None
    [where] = project.notes("where")
    assert (where.shop, where.parent) == (shop, finished.pid)


def test_the_child_calls_the_factory_that_gunicorns_configuration_names(project):
    project.write(WHERE, with_app=False)
    (project.folder / "shop.conf.py").write_text("""wsgi_app = 'app:create_app("f")'""")
    project.serve(served("gunicorn-sync", "--config shop.conf.py"))
    assert project.wait("where")[0].shop == "f"


def test_a_factorys_annotations_may_name_what_only_a_type_checker_imports(project):
    hint = "Setting" if sys.version_info >= (3, 14) else "'Setting'"
    project.write(WHERE.replace("**config):", f"**config: {hint}):"), with_app=False)
    project.serve("flask-run")
    assert project.wait("finished")[0].error is None


def test_a_job_in_the_main_script_can_use_process_pools(project):
    project.write("""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        def square(number):
            return number * number

        @jobs.job(isolated=True, attempts=1)
        def squares(method):
            with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
                return list(pool.map(square, [2, 3]))

        if __name__ == "__main__":
            jobs.run_and_block(app)
    """)
    runs = [project.app.squares.enqueue(method) for method in ("spawn", "forkserver")]
    project.python("app.py")
    assert [(run.wait(60).error, run.result) for run in runs] == [(None, [4, 9])] * 2


def test_the_child_has_what_an_outer_module_added_to_the_app(project):
    project.write(WHERE + "    app = create_app()", with_app=False)
    (project.folder / "wsgi.py").write_text("from app import app\napp.config['SHOP'] = 'outer'")
    project.serve("waitress", module="wsgi")
    assert project.wait("where")[0].shop == "outer"


def test_the_child_imports_the_jobs_module_and_not_a_script_that_serves(project):
    project.write()
    (project.folder / "tasks.py").write_text(
        "from app import jobs, note\njobs.every('1h', name='a', isolated=True)(lambda: note('a'))"
    )
    (project.folder / "run.py").write_text("from app import *; import tasks; jobs.run_and_block()")
    project.python("run.py")
    project.wait("a")


@pytest.mark.parametrize(
    "start",
    [
        "jobs.run_and_block(create_app(sys.argv[0]))",
        "def main():\n        app = configured(Flask(__name__)); jobs.init_app(app)\n"
        "        jobs.run_and_block(app)\n    main()",
    ],
    ids=["an argument that is no literal", "a function that goes on to work"],
)
def test_an_app_that_cannot_be_found_fails_the_run_and_names_the_setting(project, start):
    project.write(f"{WHERE}    {start}", with_app=False)
    project.python("app.py")
    [finished] = project.wait("finished")
    assert "cannot find it. Set JOBS_APP" in finished.error
    assert finished.attempts == 1


@pytest.mark.parametrize(
    ("setting", "error"),
    [("app.py:create_app('named')", None), ("missing:app", "Could not import 'missing'")],
)
def test_jobs_app_says_where_the_app_is(project, setting, error):
    project.write(WHERE, with_app=False, JOBS_APP=setting)
    project.python("-c", "from app import *; jobs.run_and_block(create_app(object()))")
    [finished] = project.wait("finished")
    if error:
        assert error in finished.error
        assert "JOBS_APP" in finished.error
    else:
        assert project.notes("where", shop="named")


def test_a_killed_child_is_not_run_again_if_its_job_says_so(project):
    project.write("""
        @jobs.job(isolated=True, rerun_interrupted=False, retry_in=0)
        def pay():
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    project.worker()
    run = project.app.pay.enqueue().wait(30)
    assert (run.state, run.attempts) == ("failed", 1)
    assert "killed by signal 9. It is not run again" in run.error


def test_a_step_that_does_not_stop_at_its_timeout_is_killed(project):
    project.write("""
        from flask_jobs.worker import pool
        pool.ABANDON_AFTER = app.config.get("GRACE", pool.ABANDON_AFTER)

        @jobs.job(isolated=True, attempts=1)
        def convert():
            current_run.using(timeout=0.1).step("hang", time.sleep, 600)
    """)
    project.worker(env={"FLASK_GRACE": 0})
    run = project.app.convert.enqueue().wait(60)
    assert (run.state, run.error) == ("failed", "A step timed out, and did not stop.")
