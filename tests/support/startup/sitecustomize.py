"""Python imports this in each process that the suite starts. Benchmarks go without it.

Most of them only import Flask and exit. Collecting garbage would be a quarter of that work.
"""

import atexit
import gc
import sys


@atexit.register
def skip_the_last_collection():
    if "gevent" not in sys.modules:  # Without it, logging's handlers would outlive gevent's locks.
        gc.freeze()


gc.set_threshold(200_000)
