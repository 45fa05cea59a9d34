"""The shop's tables. Prices are in cents, and times in UTC."""

from datetime import UTC, datetime
from uuid import UUID

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from example_app.extensions import Base


def now() -> datetime:
    """Without a zone, as SQLite gives it back."""
    return datetime.now(UTC).replace(tzinfo=None)


def money(cents: int) -> str:
    return f"${cents / 100:,.2f}"


class Product(Base):
    __tablename__ = "products"

    sku: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    price: Mapped[int]
    stock: Mapped[int]


class Customer(Base):
    __tablename__ = "customers"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    email: Mapped[str]
    subscribed: Mapped[bool]


class Cart(Base):
    __tablename__ = "carts"

    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"))
    touched_at: Mapped[datetime] = mapped_column(default=now)


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"))
    sku: Mapped[str] = mapped_column(ForeignKey("products.sku"))
    price: Mapped[int]
    placed_at: Mapped[datetime] = mapped_column(default=now)
    archived: Mapped[bool] = mapped_column(default=False)

    customer: Mapped[Customer] = relationship()
    product: Mapped[Product] = relationship()


class Checkout(Base):
    """A press of Buy. Its key is why a form that is sent twice places one order."""

    __tablename__ = "checkouts"

    token: Mapped[UUID] = mapped_column(primary_key=True)
    sku: Mapped[str] = mapped_column(primary_key=True)
    order_id: Mapped[int | None] = mapped_column(ForeignKey("orders.id"))

    order: Mapped[Order | None] = relationship()


class Payment(Base):
    """A member's fee for one month."""

    __tablename__ = "payments"

    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"), primary_key=True)
    month: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]


class Activity(Base):
    """How the latest run of a job ended."""

    __tablename__ = "activity"

    job: Mapped[str] = mapped_column(primary_key=True)
    state: Mapped[str]
    summary: Mapped[str]
    at: Mapped[datetime]
