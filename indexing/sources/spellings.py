"""Numbers and dates as people write them. Some spellings mean one thing in one country, and another in the next."""

import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache

from lateshard.indexing.sources import locales

MARKS = {"decimal point", "decimal comma"}
ORDERS = {"day first", "month first", "year first"}
"""The conventions by which a number, and a date, may be read."""
CURRENCY = re.compile(r"(?:US|R)?[$€£¥￥₹₩₽₺円]|\b(?:USD|EUR|GBP|JPY|CHF)\b")
LONGEST = 80

_DIGIT = re.compile(r"\d")
_NARROW = str.maketrans("０１２３４５６７８９．，－−▲△／：（）\xa0\u202f\u2009’", "0123456789.,----/:()   '")
_NUMBER = re.compile(r"([-(]?)([0-9](?:[0-9.,' ]*[0-9])?)([eE][-+][0-9]{2})?([-)]?)")
_SYMBOLS = {"decimal point": ".,", "decimal comma": ",."}
_PART = r"\d\d?|[^\W\d]{3,12}"
_YEAR_LAST = re.compile(r"\b([A-Za-z]{3} \d\d?) (\d\d:.+?) (\d{4})\b")
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)")
_FILLER = re.compile(r"(?<=\d)(?:st|nd|rd|th|er)(?=[ ,])| (?:de|of|at|um|à)(?= )", re.IGNORECASE)
_DATE = re.compile(
    rf"(?:([^\W\d][\w-]+)\.?,? )??(\d{{4}}|{_PART})(\.? |[-/.])({_PART})(?:\3|[.,]? )(\d{{4}}|\d\d?)"
    r"(?:(?:T|:|,? )(\d\d?)(?:(:[0-5]\d)(:[0-5]\d(?:\.\d+)?)?|(?= ?[ap]m)) ?([ap]m)? ?(.*))?",
    re.IGNORECASE,
)


def readings(text: str) -> dict[str, Decimal] | dict[str, str]:
    """A number, or an ISO date, for each convention under which the text is one."""
    # A weekday and a month may come before the first digit.
    return _readings(text) if len(text) <= LONGEST and _DIGIT.search(text, 0, 24) else {}


@lru_cache(maxsize=4096)
def _readings(text: str) -> dict[str, Decimal] | dict[str, str]:
    text = CURRENCY.sub("", text, 1).translate(_NARROW).strip()
    return _numbers(text) or _dates(text if text.isascii() else locales.in_western_form(text))


def _numbers(text: str) -> dict[str, Decimal]:
    if not (match := _NUMBER.fullmatch(text)):
        return {}
    before, digits, exponent, after = match.groups("")
    # Accountants' negatives have a mark in them, unlike the years in `(2019)` and `2019-`.
    if before + after not in ("", "-", "()") or (after and digits.isdigit()):
        return {}
    found = {}
    for convention, symbols in _SYMBOLS.items():
        english = digits.translate(str.maketrans(symbols + " '", ".,,,"))
        if english.count(".") < 2 and ("," not in english or locales.is_grouped(english, english == digits)):
            found[convention] = Decimal(f"{'-' * bool(before or after)}{english.replace(',', '')}{exponent}")
    return found


def _dates(text: str) -> dict[str, str]:
    text = _YEAR_LAST.sub(r"\1 \3 \2", _FILLER.sub("", " ".join(text.split())))
    if not (match := _DATE.fullmatch(_COMPACT.sub(r"\1-\2-\3T\4:\5:\6", text))):
        return {}
    weekday, first, separator, second, third, hour, minute, seconds, half, zone = match.groups("")
    hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    if (
        hours > 23
        or (weekday and not locales.is_weekday(weekday))
        or (offset := locales.offset(zone)) is None
    ):
        return {}
    orders = {
        "day first": (third, second, first),
        "month first": (third, first, second),
        "year first": (first, second, third),
    }
    if len(first) == 4 and first.isdigit():
        orders = dict.fromkeys(ORDERS, orders["year first"])
    elif not (first + second).isdigit():
        orders = dict.fromkeys(ORDERS, orders["day first" if first.isdigit() else "month first"])
    elif separator != "/" and len(third) < 4 and len(first + second + third) < 6:
        return {}  # A version, such as 3.10.12.
    elif separator == ".":
        orders = {"day first": orders["day first"]}
    time, found = f"T{hours:02}{minute or ':00'}{seconds or ':00'}{offset}" if hour else "", {}
    for order, (year, month, day) in orders.items():
        full = ("20" if year < "69" else "19") + year if len(year) == 2 else year  # As POSIX has it.
        with suppress(ValueError):
            if len(full) == 4 and len(day) <= 2:
                found[order] = f"{date(int(full), locales.month(month, year == full), int(day))}{time}"
    return found
