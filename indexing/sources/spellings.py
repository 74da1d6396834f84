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

_LONGEST = 80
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
_ZONES = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "wet": 0,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "jst": 9,
    "kst": 9,
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}
"""Hours from UTC. Names that several countries use, such as CST and IST, are left out."""
_OTHER_ZONE = re.compile(r"(?<=[\dMm]) (?:[A-Z]{1,4}T|MSK|[A-Z][a-z]+/[A-Z][\w/]+)(?=$| \d{4}$)")
_WEEKDAY = re.compile(
    r"^(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|mon|tues?|weds?|thu(?:rs?)?|fri|sat|sun)\.?,? ",
    re.IGNORECASE,
)
_YEAR_LAST = re.compile(r"^([A-Za-z]{3} \d\d?) (\d\d:.+?) (\d{4})\b")
"""As `date` and git write it."""
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)")
_DATE = re.compile(
    r"(\d{4}|\d\d?|[a-z]{3,9})(\.? |[-/.])(\d\d?|[a-z]{3,9})(?:\2|[.,]? )(\d{4}|\d\d?)"
    r"(?:(?:T|:| at |,? )(\d\d?)(?:(:[0-5]\d)(:[0-5]\d(?:\.\d+)?)?|(?= ?[ap]m)) ?([ap]m)? ?"
    rf"(?:({'|'.join(_ZONES)})|(?:utc|gmt)?([-+](?:[01]?\d|2[0-3])):?([0-5]\d)?"
    r"(?: [a-z]{3,5}| ?\([a-z ]+\)|\[[\w/]+\])?)?)?",
    re.ASCII | re.IGNORECASE,
)
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)(?=[ ,])", re.IGNORECASE)
_BOOLEANS = {"true": True, "false": False}


def readings(text: str) -> dict[str, Decimal] | dict[str, str]:
    """A number, or an ISO date, for each convention under which the text is one."""
    # The longest start with no digit is `Wednesday, September `.
    return _readings(text) if len(text) <= _LONGEST and _DIGIT.search(text, 0, 24) else {}


def instants_in_any_zone(text: str) -> set[Decimal | str]:
    """For a time in a zone whose name does not settle its offset: the earliest that it may be, and the latest."""
    if len(text) > _LONGEST or ":" not in text or not _OTHER_ZONE.search(text):
        return set()
    return {
        each for zone in (" +14:00", " -12:00") for each in readings(_OTHER_ZONE.sub(zone, text)).values()
    }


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
    text = _ORDINAL.sub("", _WEEKDAY.sub("", " ".join(text.split())), 1)
    match = _DATE.fullmatch(_COMPACT.sub(r"\1-\2-\3T\4:\5:\6", _YEAR_LAST.sub(r"\1 \3 \2", text)))
    if not match:
        return {}
    first, separator, second, third, hour, minute, seconds, half, *zone = match.groups("")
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
    time = f"T{hours:02}{minute or ':00'}{seconds or ':00'}{_offset(*zone)}" if hour else ""
    found = {}
    for order, (year, month, day) in orders.items():
        if len(year) == 2:
            year = ("20" if year < "69" else "19") + year  # As POSIX has it.
        if len(year) == 4 and len(day) <= 2 and hours < 24:
            with suppress(ValueError):
                found[order] = f"{date(int(year), int(_MONTHS.get(month.lower(), month)), int(day))}{time}"
    return found


def _offset(name: str, hours: str, minutes: str) -> str:
    """A time zone as ISO writes it."""
    if hours:
        return f"{hours[0]}{hours[1:]:0>2}:{minutes or '00'}"
    return f"{_ZONES[name.lower()]:+03}:00" if _ZONES.get(name.lower()) else name and "Z"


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
