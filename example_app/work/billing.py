"""A batch: one bill for each member of the tea club, and one summary however the bills end."""

from sqlalchemy import select

from example_app import outbox
from example_app.extensions import db, jobs
from example_app.models import Customer, money, now
from flask_jobs import Fail, current_run

FEE = 1200
EXPIRED_CARDS = {7}


@jobs.monthly(at="06:00")
def bill_members() -> str:
    members = db.session.scalars(select(Customer.id).order_by(Customer.id))
    bills = current_run.gather("bills", (bill.prepare(member) for member in members))
    taken = sum(run.result or 0 for run in bills)
    summary = f"Members billed: {bills.succeeded}, for {money(taken)}. Declined: {bills.failed}"
    current_run.step("summary", send_summary, summary)
    return summary


@jobs.job(category="billing")
def bill(customer_id: int) -> int:
    """Stands in for a payment provider. Returns the cents that it took."""
    if customer_id in EXPIRED_CARDS:
        raise Fail("The card has expired.")
    return FEE


def send_summary(text: str) -> None:
    month = f"{now():%Y-%m}"
    outbox.send(
        f"billing-{month}", to="accounts@example.com", subject=f"Billing {month}", text=text
    )
