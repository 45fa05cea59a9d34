"""The shop's pages."""

import hashlib
from uuid import UUID, uuid4, uuid5

from flask import (
    Blueprint,
    abort,
    current_app,
    flash,
    redirect,
    render_template,
    request,
    send_from_directory,
    url_for,
)
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from example_app import outbox, sample_data
from example_app.extensions import db, jobs
from example_app.models import Activity, Order, Product, money
from example_app.work.catalog import import_upload, upload_path
from example_app.work.orders import follow_order, place_order
from example_app.work.payments import refund
from flask_jobs import NameInUse

shop = Blueprint("shop", __name__)
shop.add_app_template_filter(money)


@shop.before_request
def refuse_forms_of_other_sites() -> None:
    if request.method == "POST" and request.origin not in (None, request.host_url.rstrip("/")):
        abort(403)


@shop.get("/")
def front() -> ResponseReturnValue:
    page = render_template(
        "front.html",
        products=db.paginate(select(Product).order_by(Product.name, Product.sku), per_page=24),
        activity=db.session.scalars(select(Activity).order_by(Activity.at.desc())).all(),
        schedules={schedule.job: schedule for schedule in jobs.schedules.list()},
        mails=outbox.newest(6),
        to_ship=jobs.runs.count(job=follow_order, waiting_for="shipped"),
        token=uuid4(),
    )
    return page, {"Cache-Control": "no-store"}  # Or Back would bring back a token that is used.


def form_token() -> UUID:
    """The same for both halves of a double click."""
    return request.form.get("token", uuid4(), type=UUID)


@shop.post("/products/<sku>/buy")
def buy(sku: str) -> ResponseReturnValue:
    product = db.get_or_404(Product, sku)
    order = place_order(sample_data.visitor(), product, form_token())
    flash(f"Order {order.id} is placed." if order else f"{product.name} is sold out.")
    return redirect(url_for(".front", page=request.args.get("page", type=int)))


@shop.get("/warehouse")
def warehouse() -> str:
    runs = jobs.runs.list(job=follow_order, waiting_for="shipped", limit=50)
    return render_template(
        "warehouse.html",
        waiting=[(db.session.get_one(Order, run.args[0]), run) for run in runs],
        count=jobs.runs.count(job=follow_order, waiting_for="shipped"),
    )


@shop.post("/orders/<int:order_id>/ship")
def ship(order_id: int) -> ResponseReturnValue:
    flow = jobs.runs.find(f"Order {order_id}") or abort(404)
    was_shipped = any(s.name == "shipped" and s.state == "succeeded" for s in flow.steps())
    is_shipped = was_shipped or flow.notify("shipped", f"parcel {order_id:04}")
    flash(f"Order {order_id} is shipped." if is_shipped else f"Order {order_id} no longer waits.")
    return redirect(url_for(".warehouse"))


@shop.post("/webhooks/disputes")
def dispute() -> ResponseReturnValue:
    """A provider may deliver an event many times. A real shop checks its signature first."""
    event = request.form["event"].strip() or abort(400)
    order = db.get_or_404(Order, request.form.get("order", type=int) or abort(400))
    run = refund.using(once=event, key=order.customer.id).enqueue(order.id)
    return {"run": run.id, "duplicate": run.duplicate}


@shop.get("/feed.csv")
def sample_feed() -> ResponseReturnValue:
    return send_from_directory(current_app.root_path, "feed.csv", as_attachment=True)


@shop.post("/imports")
def upload() -> ResponseReturnValue:
    if not (file := request.files.get("feed")):
        flash("Choose a CSV file first.")
        return redirect(url_for(".front"))
    content = file.read()
    # A double click sends the same token and file twice, and both then lead to one run.
    upload_id = uuid5(form_token(), hashlib.sha256(content).hexdigest())
    if earlier := jobs.runs.list(job=import_upload, argument=upload_id):
        return redirect(url_for(".show_import", run_id=earlier[0].id))
    path = upload_path(upload_id)
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"{uuid4()}.part")
    draft.write_bytes(content)
    draft.replace(path)
    try:
        run = import_upload.using(name="Product upload", category="catalog").enqueue(upload_id)
    except NameInUse as error:
        if (run := error.run).args != (upload_id,):
            path.unlink(missing_ok=True)
            flash("Your file was not imported: another import is still going. Try again shortly.")
            return redirect(url_for(".front"))
    return redirect(url_for(".show_import", run_id=run.id))


@shop.errorhandler(413)
def refuse_large_upload(error: Exception) -> ResponseReturnValue:
    flash(f"That file is over the limit of {current_app.config['MAX_CONTENT_LENGTH']:,} bytes.")
    return redirect(url_for(".front"))


@shop.get("/imports/<run_id>")
def show_import(run_id: str) -> str:
    run = jobs.runs.get(run_id)
    if run is None or run.job != import_upload.name:
        abort(404)
    return render_template("import.html", run=run)
