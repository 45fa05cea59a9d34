from flask_jobs import current_run


def test_queues_and_jobs_are_paused_and_resumed(jobs, cli):
    jobs.job(repr, queue="mail").enqueue(1)

    assert "Did you mean 'repr'?" in cli("pause --queue mail --job rep", code=1).stderr
    assert "give --queue or --job" in cli("pause mail", code=1).stderr
    assert "No queue or job is paused." in cli("queues").stdout
    assert "Did you mean 'mail'?" in cli("pause --queue mial").stderr
    cli("pause --queue mail --job repr")
    assert cli.json("resume --queue mial")["paused"]["queues"] == ["mail"]
    [queue] = cli.json("queues")["queues"]
    assert (queue["name"], queue["depth"], queue["paused"]) == ("mail", 1, True)
    assert "the queue 'mail', the job 'repr'" in cli("doctor", code=1).stdout
    assert "Paused: all queues" in cli("pause --all").stdout
    assert "No queue or job is paused." in cli("resume --all").stdout


def test_enqueue_takes_the_options_of_one_run(jobs, cli):
    jobs.job(repr)
    line = "enqueue repr 1 --debounce 1m --expires 1h --host web-1 --timeout 5s --attempts 2"
    first, second = cli.json(line), cli.json(line)
    assert (second["run"]["id"], second["duplicate"]) == (first["run"]["id"], True)
    assert second["run"]["host"] == ["web-1"]


def test_runs_are_found_by_time_and_by_the_start_of_an_id(jobs, cli):
    first, second = jobs.job(repr).enqueue_many([(1,), (2,)])

    assert (
        len(cli.json("runs --since 1h")["runs"]) == len(cli.json("runs --since 00:00")["runs"]) == 2
    )
    assert cli.json("runs --since 2999-01-31")["runs"] == []
    assert "not a duration" in cli("runs --since soon", code=2).stderr
    assert cli.json(f"show {second.id[:14].upper()}")["run"]["id"] == second.id
    assert "several ids begin with" in cli(f"cancel {first.id[:4]}", code=2).stderr
    assert jobs.runs.get(first.id[:14]) is None


def test_children_are_found_by_the_start_of_their_parents_id(jobs, cli, drain):
    child = jobs.job(repr)
    parent = jobs.job(lambda: len(current_run.gather("all", [child.prepare(1)])), name="all")
    run = parent.enqueue()
    drain()

    assert [shown["job"] for shown in cli.json(f"runs --parent {run.id[:-2]}")["runs"]] == ["repr"]


def test_a_key_is_paused_until_a_time_and_limits_are_listed(jobs, cli, clock):
    jobs.job(repr, limits=[jobs.limit("provider", concurrency=10)])
    for wrong in (
        "--key a --queue mail",
        "--job repr --key ''",
        "--all --until 0s",
        "x --until 1m",
    ):
        cli(f"pause {wrong}", code=2)
    cli("pause --job repr --key 42 --until 10m")
    for command in ("queues", "status"):
        assert "the key '42' of the job 'repr' until 2030-01-07 12:10:00 UTC" in cli(command).stdout
    assert "Limit provider: 0 of 10 running." in cli("queues").stdout
    cli("resume --job repr --key 42")
    [pause] = cli.json("pause --all --until '2099-01-31 09:00'")["paused"]["each"]
    assert pause["until"] == "2099-01-31T09:00:00+00:00"
