"""However long a fault lasts, it is retried ever less often and floods no log."""

from types import SimpleNamespace

from flask_jobs import DatabaseError, log


def test_ten_minutes_of_outage_back_off_and_log_once_a_minute(monkeypatch, caplog):
    now, pauses = 1000.0, []
    monkeypatch.setattr(log, "clock", SimpleNamespace(monotonic=lambda: now))
    outage = log.ErrorLog("The jobs worker")
    while now < 1599:
        outage.report(DatabaseError("It is down."))
        pauses.append(outage.backoff())
        now += pauses[-1]
    outage.clear()

    assert pauses == sorted(pauses)
    assert pauses[0] < 0.1
    assert pauses[10] == pauses[-1] == log.LONGEST_BACKOFF
    *reminders, recovery = caplog.messages
    assert reminders == ["The jobs worker is held up: It is down."] * 10
    assert recovery.startswith("The jobs worker works again")
    assert outage.backoff() == pauses[0]
