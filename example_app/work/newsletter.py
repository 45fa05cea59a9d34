"""A long job that saves checkpoints, so that a retry goes on where it stopped."""

from sqlalchemy import select

from example_app import outbox
from example_app.extensions import db, jobs
from example_app.models import Customer, Product, money, now
from flask_jobs import current_run


@jobs.weekly(on="fri", at="09:00", attempts=3, retry_in="5m")
def send_newsletter() -> str:
    issue = f"{current_run.scheduled_for or now():%G-W%V}"
    offers = db.session.scalars(select(Product).where(Product.stock > 0).order_by("price").limit(3))
    text = "\n".join(f"{product.name}: {money(product.price)}" for product in offers)
    readers = db.session.scalars(select(Customer).where(Customer.subscribed).order_by("id")).all()

    last_served = current_run.checkpoint or 0
    for done, reader in enumerate(readers, start=1):
        if reader.id > last_served:
            outbox.send(
                f"newsletter-{issue}-{reader.id}",
                to=reader.email,
                subject="This week's teas",
                text=f"Dear {reader.name},\n\n{text}",
            )
            current_run.save_checkpoint(reader.id)
        current_run.progress(done, len(readers))
    return f"Newsletters written: {len(readers)}"
