"""Reading what a run has said."""

from flask_jobs.model.runs import MessageRecord
from flask_jobs.store.transaction import Transaction


def after(db: Transaction, run_id: str, number: int, limit: int) -> list[MessageRecord]:
    rows = db.rows(
        f"""SELECT {", ".join(MessageRecord._fields)} FROM flask_jobs.messages
        WHERE run = :run AND number > :number ORDER BY number LIMIT :limit""",
        run=run_id,
        number=number,
        limit=limit,
    )
    return [MessageRecord._make(row) for row in rows]
