"""A made-up past for the shop, so that its jobs have something to do."""

from datetime import timedelta

from sqlalchemy import select

from example_app.extensions import db
from example_app.models import Cart, Customer, Order, Product, now
from example_app.work.orders import place_order

_ON_THE_SHELF = "TEA-00"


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


def place_first_order() -> None:
    """Unless there was one today."""
    if not db.session.scalar(select(Order).where(Order.placed_at > now() - timedelta(days=1))):
        place_order(visitor(), db.session.get_one(Product, _ON_THE_SHELF))
