"""Serves the shop on this machine only: `python -m example_app`."""

import logging
import os
import sys

import click
from werkzeug.serving import make_server

from example_app import create_app, sample_data
from flask_jobs.admin import admin_link

HOST = "127.0.0.1"


@click.command()
@click.option("--port", envvar="PORT", type=click.IntRange(0, 65535), default=5000)
def main(port: int) -> None:
    """Serve the example shop. Port 0 picks a free one."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # The pages poll.
    # A demo need keep nothing. Without a URL, a container would be asked for a volume.
    os.environ.setdefault("FLASK_JOBS_DATABASE_URL", "sqlite:///jobs.sqlite3")
    app = create_app()
    server = make_server(HOST, port, app, threaded=True)
    url = f"http://{HOST}:{server.port}"
    with app.app_context():
        sample_data.start_first_runs()
    click.echo(
        f"\n  Shop:   {url}/\n  Admin:  {admin_link(app, url)}\n\n"
        "The admin link works once, within five minutes. For another:\n"
        f"  {sys.executable} -m flask --app example_app jobs admin-link --base-url {url}\n"
    )
    server.serve_forever()


if __name__ == "__main__":
    main()
