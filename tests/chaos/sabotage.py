"""Breaks the product from outside, to show that the checker notices."""

from flask_jobs.store import claims


def break_claim_check():
    """Let a worker write about runs that it no longer holds."""
    still_held = claims._still_held

    def always_held(db, claimed):
        # For an instant each run is made to look as it did when claimed, so the real check passes.
        ids = [run.id for run in claimed]
        columns = ("id", "stage", "claims")
        truth = db.rows(
            "SELECT id, stage, claims FROM flask_jobs.runs WHERE id = ANY(:ids) FOR UPDATE", ids=ids
        )
        db.update("runs", columns, [(run.id, "running", run.claims) for run in claimed])
        held = still_held(db, claimed)
        db.update("runs", columns, truth)
        return held

    claims._still_held = always_held
