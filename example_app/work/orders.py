"""What an order sets off: a workflow, an enqueued job, a message on a queue, and an event."""

from uuid import UUID

from flask import current_app
from sqlalchemy import update
from sqlalchemy.exc import IntegrityError

from example_app import outbox
from example_app.extensions import db, jobs
from example_app.models import Checkout, Customer, Order, Product, money, now
from example_app.work.payments import PROVIDER_LIMITS
from flask_jobs import current_run

LOW_STOCK = 5


def place_order(customer: Customer, product: Product, token: UUID) -> Order | None:
    """Sell one of a product. None if it is sold out. The same `token` gets the same order."""
    db.session.add(checkout := Checkout(token=token, sku=product.sku))
    try:
        db.session.flush()
    except IntegrityError:
        db.session.rollback()
        return db.session.get_one(Checkout, (token, product.sku)).order
    take_one = update(Product).where(Product.sku == product.sku, Product.stock > 0)
    left = db.session.scalar(take_one.values(stock=Product.stock - 1).returning(Product.stock))
    if left is None:
        db.session.rollback()
        return None
    db.session.add(order := Order(customer=customer, product=product, price=product.price))
    checkout.order = order
    db.session.flush()

    # With `session=`, these runs exist only if the order is committed.
    send_receipt.using(session=db.session).enqueue(order.id)
    flow = follow_order.using(name=f"Order {order.id}", key=customer.id, session=db.session)
    flow.enqueue(order.id)
    if left < LOW_STOCK:
        jobs.emit("stock.low", sku=product.sku, session=db.session)
    db.session.commit()
    return order


@jobs.job(limits=PROVIDER_LIMITS)
def follow_order(order_id: int) -> str:
    """Each step is done once, and the waits hold no thread, however long they last."""
    current_run.step("charge", charge, order_id)
    current_run.step("tell the warehouse", jobs.send, "warehouse", order_id)
    parcel = current_run.wait_for("shipped", timeout="14d")
    current_run.wait("time to try it", current_app.config.get("REVIEW_AFTER", "20s"))
    current_run.step("ask for a review", ask_for_review, order_id)
    return f"Order {order_id} is charged, shipped as {parcel}, and its review asked for"


def charge(order_id: int) -> str:
    """Stands in for a payment provider."""
    return f"Charged {money(db.session.get_one(Order, order_id).price)}"


def ask_for_review(order_id: int) -> None:
    order = db.session.get_one(Order, order_id)
    outbox.send(
        f"review-{order.id}",
        to=order.customer.email,
        subject=f"How is your {order.product.name}?",
        text="We would be glad of a few words.",
    )


@jobs.job
def send_receipt(order_id: int) -> str:
    order = db.session.get_one(Order, order_id)
    outbox.send(
        f"receipt-{order.id}",
        to=order.customer.email,
        subject=f"Receipt for order {order.id}",
        text=f"{order.product.name}: {money(order.price)}\n\nThank you.",
    )
    return f"Receipt sent for order {order.id}"


@jobs.consumer("warehouse", ordered=True)
def pack_order(order_id: int) -> str:
    """One at a time, in the order in which they were placed."""
    order = db.session.get_one(Order, order_id)
    outbox.send(
        f"slip-{order.id}",
        to="warehouse@example.com",
        subject=f"Packing slip for order {order.id}",
        text=f"Send one {order.sku} to {order.customer.name}.",
    )
    return f"Packing slip written for order {order.id}"


@jobs.on("stock.low")
def reorder_stock(sku: str) -> str:
    product = db.session.get_one(Product, sku)
    outbox.send(
        f"reorder-{now():%Y-%m-%d}-{sku}",
        to="supplier@example.com",
        subject=f"More {product.name}, please",
        text=f"We have {product.stock} of {sku} left.",
    )
    return f"Reordered {product.name}"
