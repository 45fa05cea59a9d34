"""loguru's `InterceptHandler` finds a record's caller by the stack, so we must stay off it."""

import json

# In a process of its own, since Sentry's logging integration puts a frame on that stack for good.
SOURCE = """
    import json, logging
    from loguru import logger

    def past_logging(depth):
        while sys._getframe(depth + 1).f_code.co_filename == logging.__file__:
            depth += 1
        return depth

    class Intercept(logging.Handler):
        def emit(self, record):
            # The depths that loguru's README uses in 0.3, 0.4 to 0.6, 0.7.0, and since then.
            for depth in (6, past_logging(2), past_logging(6), past_logging(1)):
                logger.opt(depth=depth).log(record.levelname, record.getMessage())

    lines, shop, stop = [], logging.getLogger("shop"), threading.Event()
    logger.remove()
    logger.add(lambda line: lines.append(f"{line.record['function']}: {line.record['message']}"))
    shop.addHandler(handler := Intercept())

    @jobs.job
    def charge(password):
        shop.warning("with %s", password)
        handler.addFilter(lambda record: True)
        shop.warning("filtered")
        stop.set()

    def view():
        shop.warning("outside")

    run = charge.enqueue("hunter2")
    jobs.run_and_block(app, stop=stop)
    view()
    print(json.dumps([lines, [message.text for message in run.messages()]]))
"""


def test_each_version_of_the_recipe_names_the_caller(project):
    project.write(SOURCE)
    process = project.python("app.py")
    assert process.wait(60) == 0
    lines, stored = json.loads(process.output)
    expected = ["charge: with ********", "charge: filtered", "view: outside"]
    assert lines == [line for line in expected for _ in range(4)]
    assert stored == ["with ********", "filtered"]
