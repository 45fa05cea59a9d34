"""A batch: one bill for each member of the tea club, and one summary however the bills end."""

from sqlalchemy import select

from example_app import outbox
from example_app.extensions import db, jobs
from example_app.models import Customer, Payment, money, now
from example_app.work.payments import PROVIDER_LIMITS
from flask_jobs import Fail, current_run

FEE = 1200
EXPIRED_CARDS = {7}


@jobs.monthly(at="06:00")
def bill_members() -> str:
    month = current_run.step("month", lambda: f"{current_run.scheduled_for or now():%Y-%m}")
    members = db.session.scalars(select(Customer.id).order_by(Customer.id))
    calls = (bill.using(key=member).prepare(member, month) for member in members)
    bills = current_run.gather("bills", calls)
    taken = sum(run.result or 0 for run in bills)
    summary = f"Members billed: {bills.succeeded}, for {money(taken)}. Declined: {bills.failed}"
    current_run.step("summary", send_summary, month, summary)
    return summary


@jobs.job(category="billing", limits=PROVIDER_LIMITS)
def bill(customer_id: int, month: str) -> int:
    """Stands in for a payment provider. Returns the cents paid, which is once a month."""
    if paid := db.session.get(Payment, (customer_id, month)):
        return paid.cents
    if customer_id in EXPIRED_CARDS:
        raise Fail("The card has expired.")
    db.session.add(Payment(customer_id=customer_id, month=month, cents=FEE))
    db.session.commit()
    return FEE


def send_summary(month: str, text: str) -> None:
    outbox.send(
        f"billing-{month}", to="accounts@example.com", subject=f"Billing {month}", text=text
    )
