"""The code examples of the README and the manual.

A block marked `python` is run by the tests. One marked `py` is a fragment, and is only compiled.
"""

import re

from tests.support.processes import PROJECT_ROOT

_BLOCK = re.compile(r'^```(python|py)(?: title="(.+)")?\n((?s:.*?))^```', re.MULTILINE)


def blocks(page, root=PROJECT_ROOT):
    """The (language, title, code) of each Python block of a page."""
    return _BLOCK.findall((root / page).read_text())


def write_files(page, folder):
    """Save each block that has a title under that name."""
    for _, title, code in blocks(page):
        if title:
            (folder / title).write_text(code)
