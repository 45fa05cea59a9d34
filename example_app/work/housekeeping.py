"""Jobs that the code puts on a schedule."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from flask import current_app
from sqlalchemy import delete, update

from example_app.extensions import db, jobs
from example_app.models import Cart, Order, now
from flask_jobs import current_run

CART_LIFE = timedelta(days=2)
ORDER_LIFE = timedelta(days=90)
BACKUPS_KEPT = 7


@jobs.every("10m")
def purge_carts() -> str:
    old = delete(Cart).where(Cart.touched_at < now() - CART_LIFE)
    purged = db.session.scalars(old.returning(Cart.id)).all()
    db.session.commit()
    return f"Old carts purged: {len(purged)}"


@jobs.hourly(minute=15)
def archive_orders() -> str:
    old = update(Order).where(Order.placed_at < now() - ORDER_LIFE, ~Order.archived)
    archived = db.session.scalars(old.values(archived=True).returning(Order.id)).all()
    db.session.commit()
    return f"Orders archived: {len(archived)}"


@jobs.daily(at="03:00", retry_in="10m")
def back_up_database() -> str:
    folder = Path(current_app.instance_path, "backups")
    folder.mkdir(exist_ok=True)
    path = folder / f"shop-{now():%Y-%m-%d}.sqlite3"
    draft = path.with_suffix(".part")
    with (
        closing(sqlite3.connect(str(db.engine.url.database))) as shop,
        closing(sqlite3.connect(draft)) as copy,
    ):
        shop.backup(copy)
    draft.replace(path)
    for old in sorted(folder.glob("shop-*.sqlite3"))[:-BACKUPS_KEPT]:
        old.unlink()
        current_run.log(f"Deleted {old.name}")
    return f"Backed up to {path.name}"
