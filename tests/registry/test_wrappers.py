"""What `around_run` takes, and what it says about the rest."""

import pytest
from flask import g, request

pytestmark = pytest.mark.sqlite_only


def test_only_a_parameter_that_is_meant_for_the_run_gets_it(jobs, shop, drain):
    jobs.around_run(shop.test_request_context)

    @jobs.around_run
    def in_locale(locale="de"):
        g.locale = locale
        yield

    @jobs.around_run
    def traced(run=None):
        g.trace = run.id
        yield

    run = jobs.job(name="look")(lambda: [request.path, g.locale, g.trace]).enqueue()
    drain()
    assert run.refresh().result == ["/", "de", run.id]


def test_a_hook_that_would_never_run_is_refused_where_it_is_registered(jobs):
    async def returns(job, meta): ...

    with pytest.raises(TypeError, match="to yield"):
        jobs.around_run(returns)
    with pytest.raises(TypeError, match="needs a plain def"):
        jobs.before_enqueue(returns)
    with pytest.raises(TypeError, match=r"to take \(job, meta\)"):
        jobs.before_enqueue(lambda meta: None)


def test_a_wrapper_that_forgot_to_yield_is_named_in_the_error(jobs, drain):
    @jobs.around_run
    def as_tenant():
        g.tenant = "acme"

    run = jobs.job(print, attempts=1).enqueue()
    drain()
    assert "as_tenant" in run.refresh().error
    assert "to yield" in run.error
