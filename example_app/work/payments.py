"""The payment provider: the limits that all its callers share, and what its webhook sets off."""

from example_app import outbox
from example_app.extensions import db, jobs
from example_app.models import Order, money

PROVIDER_LIMITS = [
    jobs.limit("payment provider", concurrency=10, rate="500/m"),
    jobs.limit("each customer", concurrency=2, per_key=True),  # A run's key is its customer.
]


@jobs.job(limits=PROVIDER_LIMITS)
def refund(order_id: int) -> str:
    order = db.session.get_one(Order, order_id)
    text = f"Refunded {money(order.price)} for order {order.id}"
    outbox.send(f"refund-{order.id}", to=order.customer.email, subject="Your refund", text=text)
    return text
