"""The example shop, started as `make demo` starts it."""

import re
import sys
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from tests.support.containers import stand_in

WORK = [
    "Old carts purged: 5",
    "Orders archived: 4",
    "Backed up to shop-",
    "Products imported: 8",
    "Newsletters written: 3",
    "Receipt sent for order 9",
    "Packing slip written for order 9",
    "Reordered House blend",
    "Members billed: 7",
    "1 order waits to be shipped",
]


def test_the_demo_shows_its_jobs_at_work_and_lets_its_user_into_the_admin(spawn, tmp_path):
    folders = {"SHOP_INSTANCE": tmp_path / "instance", "JOBS_KEYS_DIR": tmp_path / "keys"}
    folders["FLASK_REVIEW_AFTER"] = "0.1s"
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))

    def page(url, form=None):
        with browser.open(url, form, timeout=30) as response:
            return response.read().decode()

    in_a_container = f"{stand_in(tmp_path)}; from example_app.__main__ import main; main()"
    demo = spawn([sys.executable, "-c", in_a_container, "--port", "0"], env=folders)
    printed = demo.wait_until(lambda: re.search(r"Shop: +(\S+)\s+Admin: +(\S+)\s", demo.output))
    shop, admin = printed.groups()

    assert shop.startswith("http://127.0.0.1:")
    demo.wait_until(lambda: all(map(page(shop).__contains__, WORK)), what="the jobs' work")
    assert "Order 9 is shipped" in page(f"{shop}orders/9/ship", b"")
    demo.wait_until(lambda: "Order 9 is charged, shipped as parcel 0009" in page(shop))
    assert "purge_carts" in page(admin)
    assert len(list((tmp_path / "instance" / "outbox").glob("*.eml"))) == 8
    assert any((tmp_path / "keys").iterdir())
    assert (
        demo.output.count("Traceback") == demo.output.count("bill (run") == 1
    )  # The declined card.
