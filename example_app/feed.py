"""Reads a product feed: a CSV file, as a supplier or a spreadsheet saves it."""

import csv
import io
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

COLUMNS = ("sku", "name", "price", "stock")


class FeedError(ValueError):
    """Says what is wrong with the file, in words for whoever made it."""


@dataclass(frozen=True)
class Item:
    sku: str
    name: str
    price: int
    stock: int


def read_feed(path: Path) -> list[Item]:
    """Every item of the file or, if any is wrong, an error."""
    header, rows = _table(path)
    items: dict[str, Item] = {}
    for line, cells in rows:
        try:
            item = _item(header, cells)
        except FeedError as error:
            raise FeedError(f"Line {line}: {error}") from None
        if items.setdefault(item.sku, item) != item:
            raise FeedError(f"Line {line}: {item.sku} is listed twice, with different values.")
    if not items:
        raise FeedError("The file has no products under its header.")
    return list(items.values())


def _table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header, and the filled rows beneath it with their line numbers."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FeedError('The file is not UTF-8 text. Save it as "CSV UTF-8".') from None
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise FeedError(f"Line {reader.line_num}: {error}.") from None
        for index, (_, cells) in enumerate(rows):
            header = [cell.lower() for cell in cells]
            if all(header.count(column) == 1 for column in COLUMNS):
                return header, [(line, row) for line, row in rows[index + 1 :] if any(row)]
    raise FeedError(f"The file needs a header row that has each of {', '.join(COLUMNS)} once.")


def _item(header: list[str], cells: list[str]) -> Item:
    if any(cells[len(header) :]):
        raise FeedError("it has more cells than the header. Quote a value that has a comma.")
    row = dict(zip(header, cells, strict=False))
    if empty := [column for column in COLUMNS if not row.get(column)]:
        raise FeedError(f"there is no {empty[0]}.")
    if not re.fullmatch(r"[\w.-]{1,40}", row["sku"]):
        raise FeedError(f"{row['sku']!r:.60} is not a SKU such as TEA-01.")
    # With at most two decimals, neither mark can be a thousands separator.
    if not (price := re.fullmatch(r"\$? ?(\d{1,6}([.,]\d\d?)?)", row["price"])):
        raise FeedError(f"{row['price']!r:.60} is not a price such as 8.50 or 1200.")
    if not (stock := re.fullmatch(r"(\d{1,6})([.,]00?)?", row["stock"])):
        raise FeedError(f"{row['stock']!r:.60} is not a stock such as 40 or 1200.")
    if re.search(r"[\x00-\x1f\x7f-\x9f]", name := " ".join(row["name"].split())):
        raise FeedError(f"the name {name!r:.60} has a control character.")
    cents = int(Decimal(price[1].replace(",", ".")) * 100)
    return Item(row["sku"].upper(), name, cents, int(stock[1]))
