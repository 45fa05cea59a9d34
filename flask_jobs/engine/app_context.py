"""The fresh app context of an attempt, in which `url_for` knows the site."""

from typing import Any, NoReturn
from urllib.parse import urlsplit

from flask.ctx import AppContext

from flask_jobs.client.client import Client
from flask_jobs.model.runs import RunRecord


class _NoSite:
    """Stands in for the URL adapter, so that the error names our setting."""

    def build(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "url_for in a job needs the site's address. Set JOBS_BASE_URL, such as "
            "'https://example.com', or enqueue with using(site=...)."
        )


def app_context_for(client: Client, run: RunRecord) -> AppContext:
    context = client.app.app_context()
    if site := run.site or client.settings.base_url:
        url = urlsplit(site)
        context.url_adapter = client.app.url_map.bind(
            url.netloc, script_name=url.path or "/", url_scheme=url.scheme
        )
    elif context.url_adapter is None:
        context.url_adapter = _NoSite()  # type: ignore[assignment]
    return context
