"""What the names of tables and columns suggest."""

import re
import unicodedata
from collections.abc import Container
from itertools import count


def _ending(words: str) -> re.Pattern[str]:
    return re.compile(rf"(.*_)?({words.replace(' ', '|')})")


IDENTIFIER = _ending("id key code no nr num number ref reference sku symbol uuid guid isbn iban")
CODE = _ending("zip zipcode postcode postal_code phone telephone mobile fax")
MONEY = _ending("amount price cost total balance fee revenue salary tax")
QUANTITY = _ending("qty quantity count units")
LABEL = _ending("name title email description")
COUNTER = _ending("line line_no line_number position pos item_no")
STATUS = _ending("status state")
OPERATION = _ending("op operation action change change_type change_flag")
DELETED = re.compile(r"(is_)?deleted(_at|_on|_flag)?")
UPDATED = re.compile(r"(last_|date_)?(updated?|modified|changed)(_at|_on|_date|_time|_ts)?")
VERSION = re.compile(r"(row_)?version|revision|seq|lsn")
EVENTS = _ending(
    "transaction txn payment sale order invoice rental booking event line detail transfer trade purchase shipment"
    " visit click reading measurement movement posting entry log refund claim trip"
)
FEED = re.compile(r"_(changes?|updates?|deltas?|cdc|feed)$")


def slug(text: str) -> str:
    """A name in lower case, with _ between its words."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", unicodedata.normalize("NFC", text))
    return re.sub(r"[\W_]+", "_", spaced.replace("%", " pct ").replace("#", " no ")).strip("_").lower()


def suggests(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(slug(name)))


def singular(name: str) -> str:
    for plural, ending in (
        (r"(?<=[el]l)ves$", "f"),
        (r"(?<=\w\w)(?<!mov)(?<!ser)ies$", "y"),
        (r"(?<=ss|sh|ch)es$|(?<=x)es$|(?<=status)es$", ""),
    ):
        if re.search(plural, name):
            return re.sub(plural, ending, name)
    return re.sub(r"(?<=\w[^siu])s$", "", name)


def subject(source: str) -> str:
    """What one row of a source is: `customers` and `customer_changes` both hold a customer."""
    return singular(FEED.sub("", source))


def stem(column: str) -> str:
    """What a column identifies: `customer` for `customer_id`."""
    found = IDENTIFIER.fullmatch(slug(column))
    return (found[1] or "").rstrip("_") if found else slug(column)


def unused(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(other for other in numbered if other not in taken)
