"""The shop's pages."""

from uuid import uuid4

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
from example_app.models import Activity, Product, money
from example_app.work.catalog import import_upload, upload_path
from example_app.work.orders import place_order
from flask_jobs import NameInUse

shop = Blueprint("shop", __name__)
shop.add_app_template_filter(money)


@shop.before_request
def refuse_forms_of_other_sites() -> None:
    if request.method == "POST" and request.origin not in (None, request.host_url.rstrip("/")):
        abort(403)


@shop.get("/")
def front() -> str:
    return render_template(
        "front.html",
        products=db.paginate(select(Product).order_by(Product.name, Product.sku), per_page=24),
        activity=db.session.scalars(select(Activity).order_by(Activity.at.desc())).all(),
        schedules={schedule.job: schedule for schedule in jobs.schedules.list()},
        mails=outbox.newest(6),
    )


@shop.post("/products/<sku>/buy")
def buy(sku: str) -> ResponseReturnValue:
    product = db.get_or_404(Product, sku)
    order = place_order(sample_data.visitor(), product)
    flash(f"Order {order.id} is placed." if order else f"{product.name} is sold out.")
    return redirect(url_for(".front", page=request.args.get("page", type=int)))


@shop.get("/feed.csv")
def sample_feed() -> ResponseReturnValue:
    return send_from_directory(current_app.root_path, "feed.csv", as_attachment=True)


@shop.post("/imports")
def upload() -> ResponseReturnValue:
    if not (file := request.files.get("feed")):
        flash("Choose a CSV file first.")
        return redirect(url_for(".front"))
    path = upload_path(upload_id := uuid4())
    path.parent.mkdir(exist_ok=True)
    file.save(path)
    try:
        run = import_upload.using(name="Product upload", category="catalog").enqueue(upload_id)
    except NameInUse:
        path.unlink()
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
