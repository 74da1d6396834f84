"""Numbers and dates as people write them. Some spellings mean one thing in one country, and another in the next."""

import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache

MARKS = {"decimal point", "decimal comma"}
ORDERS = {"day first", "month first", "year first"}
"""The conventions by which a number, and a date, may be read."""

CURRENCY = re.compile("[$€£¥￥₹₩円]")

_LONGEST = 64
_DIGIT = re.compile(r"\d")
_NARROW = str.maketrans("０１２３４５６７８９．，－−／：\xa0\u202f’年月日", "0123456789.,--/:  '// ")
_NUMBER = re.compile(r"([-(]?)([0-9][0-9.,' ]*)([eE][-+][0-9]{2})?([-)]?)")
_DIGITS = {
    "decimal point": re.compile(r"([0-9]+|[1-9][0-9]{0,2}(?:[, '][0-9]{3})+)(?:\.([0-9]+))?"),
    "decimal comma": re.compile(r"([0-9]+|[1-9][0-9]{0,2}(?:[. '][0-9]{3})+)(?:,([0-9]+))?"),
}
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    short: str(at) for at, name in enumerate(_NAMES.split(), 1) for short in (name, name[:3], name[:4])
}
_DATE = re.compile(
    r"(\d{4}|\d\d?|[a-z]{3,9})(\.? |[-/.])(\d\d?|[a-z]{3,9})(?:\2|[.,]? )(\d{4}|\d\d?)"
    r"(?:(?:T|,? +)(\d\d?)(:[0-5]\d)(:[0-5]\d(?:\.\d+)?)? ?([ap]m)?(Z|[-+]\d\d:\d\d)?)?",
    re.ASCII | re.IGNORECASE,
)
_BOOLEANS = {"true": True, "false": False}


def readings(text: str) -> dict[str, Decimal] | dict[str, str]:
    """A number, or an ISO date, for each convention under which the text is one."""
    # The longest start with no digit is `September `.
    return _readings(text) if len(text) <= _LONGEST and _DIGIT.search(text, 0, 16) else {}


@lru_cache(maxsize=4096)
def _readings(text: str) -> dict[str, Decimal] | dict[str, str]:
    text = CURRENCY.sub("", text, 1).translate(_NARROW).strip()
    return _numbers(text) or _dates(text)


def _numbers(text: str) -> dict[str, Decimal]:
    match = _NUMBER.fullmatch(text)
    if not match:
        return {}
    before, digits, exponent, after = match.groups("")
    # Accountants' negatives have a mark in them, unlike the years in `(2019)` and `2019-`.
    if (before, after) not in (("", ""), ("-", "")) and (
        (before, after) not in (("(", ")"), ("", "-")) or digits.isdigit()
    ):
        return {}
    sign = "-" if before or after else ""
    return {
        mark: Decimal(f"{sign}{re.sub('[^0-9]', '', parts[1])}.{parts[2] or ''}{exponent}")
        for mark, pattern in _DIGITS.items()
        if (parts := pattern.fullmatch(digits))
    }


def _dates(text: str) -> dict[str, str]:
    match = _DATE.fullmatch(text)
    if not match:
        return {}
    first, separator, second, third, hour, minute, seconds, half, zone = match.groups("")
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

    hours = int(hour or 0) % 12 + 12 * (half.lower() == "pm") if half else int(hour or 0)
    time = f"T{hours:02}{minute}{seconds or ':00'}{zone.upper()}" if hour else ""
    found = {}
    for order, (year, month, day) in orders.items():
        if len(year) == 2:
            year = ("20" if year < "69" else "19") + year  # As POSIX has it.
        if len(year) == 4 and len(day) <= 2 and hours < 24:
            with suppress(ValueError):
                found[order] = f"{date(int(year), int(_MONTHS.get(month.lower(), month)), int(day))}{time}"
    return found


def exact(number: Decimal) -> int | float | None:
    """The number in JSON's types, unless that would lose digits."""
    if number == number.to_integral_value() and -(2**63) <= number < 2**63:
        return int(number)
    # Seventeen digits are what a program needs to write any float, so they stand for the nearest one.
    return float(number) if len(number.as_tuple().digits) <= 17 else None


def boolean(text: str) -> bool | str:
    return _BOOLEANS.get(text.lower(), text)


def typed(text: str) -> str | int | float | bool:
    """For a value with no column to judge by: a number only if Python would write it so. `3.10` stays text."""
    with suppress(ValueError):
        if text[-1:].isdigit():
            number = int(text) if text.lstrip("-").isdigit() else float(text)
            return number if repr(number) == text and abs(number) < 2**63 else text
    return boolean(text)
