"""Config files for the tests, and ways to damage them."""

import json
import re
import tomllib

URL = "postgresql://shop:hunter2%21x@db.example/shop"

TOML = f"""\
# The shop's settings.
TITLE = "Shop"

[db]  # Connection strings
# The main database.
DATABASE_URL = '{URL}'  # Ask before changing.
POOL_SIZE = 0x10
replica.password = "correct horse"

# Everything else.
[mail]
MAIL_PASSWORD = "battery staple"
"""

ENV = """\
# The shop's settings.
SHOP_TITLE=Shop
export SECRET_KEY='correct horse'  # Ask before changing.
DB_PASSWORD=hunter2
DB_URL="postgresql://shop:${DB_PASSWORD}@db.example/shop"
"""

DATA = tomllib.loads(TOML)
JSON = json.dumps(DATA, indent=4) + "\n"


def envelopes(path):
    """Return the encrypted values in a file, in order."""
    return re.findall(r"ENC\[[^\]]*\]", path.read_text())


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
