"""A made-up past for the shop, so that its jobs have something to do."""

from datetime import timedelta
from uuid import UUID

from sqlalchemy import select

from example_app.extensions import db, jobs
from example_app.models import Cart, Customer, Order, Product, now
from example_app.work.orders import place_order

_ON_THE_SHELF = "TEA-00"
_FIRST_CHECKOUT = UUID(int=0)


def fill_if_empty() -> None:
    if db.session.scalar(select(Customer).limit(1)):
        return
    tea = Product(sku=_ON_THE_SHELF, name="House blend", price=550, stock=5)
    for number in range(1, 9):
        customer = Customer(
            id=number,
            name=f"Customer {number}",
            email=f"customer{number}@example.com",
            subscribed=number <= 3,
        )
        placed_at = now() - timedelta(days=20 * number)
        db.session.add(Order(customer=customer, product=tea, price=tea.price, placed_at=placed_at))
        db.session.add(Cart(customer_id=number, touched_at=now() - timedelta(hours=15 * number)))
    db.session.commit()


def visitor() -> Customer:
    """The shop has no login, so everyone buys as this customer."""
    return db.session.get_one(Customer, 1)


def start_first_runs() -> None:
    """So that the demo has something to show at once. A restart repeats none of it."""
    place_order(visitor(), db.session.get_one(Product, _ON_THE_SHELF), _FIRST_CHECKOUT)
    for schedule in ("bill_members", "send_newsletter"):
        if not jobs.runs.list(schedule=schedule, limit=1):
            jobs.schedules.run_now(schedule)
