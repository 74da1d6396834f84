"""What the reading of numbers and dates needs to know of countries. Babel knows most of it."""

import re
from functools import cache

_LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl", "sv", "da", "nb", "pl", "ru", "tr", "id")
_HOURS = {"WET": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9}
_HOURS |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
"""From UTC. Names that several countries use, such as CST and IST, are left out."""
_ZONE = re.compile(
    rf"(Z|UTC|GMT|{'|'.join(_HOURS)})|"
    r"(?:UTC|GMT)?([-+])([01]?\d|2[0-3]):?([0-5]\d)?(?: [A-Z]{3,5}| ?\([A-Z ]+\)|\[[\w/]+\])?"
)
_GROUPED = re.compile(r"([0-9,]{1,28},[0-9]{3})(?:\.[0-9]+)?")
_ERAS = {"令和": 2018, "平成": 1988, "昭和": 1925}
_EAST_ASIAN = re.compile(
    rf"({'|'.join(_ERAS)})?(\d+|元) ?[年년/] ?(\d+) ?[月월/] ?(\d+) ?[日일]? ?(?:\(\w+\)|\w曜日?)? ?(午[前後])? ?(.*)"
)


def is_grouped(number: str, may_be_indian: bool) -> bool:
    """Whether its commas are where English has them, as in `1,234,567` or India's `12,34,567`."""
    if not (match := _GROUPED.fullmatch(number)):
        return False
    from babel.numbers import format_decimal

    whole = int(match[1].replace(",", ""))
    return any(format_decimal(whole, locale=each) == match[1] for each in ["en", *["en_IN"] * may_be_indian])


@cache
def _names(calendar: str, languages: tuple[str, ...]) -> dict[str, int]:
    from babel import Locale

    return {
        spelling: number
        for language in reversed(languages)
        for context in getattr(Locale(language), calendar).values()
        for width in ("wide", "abbreviated")
        for number, name in context[width].items()
        for spelling in (name.casefold().rstrip("."), name.casefold()[:4], name.casefold()[:5])
    }


def month(name: str, in_any_language: bool) -> int:
    """0 if it is none. Beside a short year only English counts, or `3 out 10` would be a date in Portuguese."""
    if name.isdigit():
        return int(name)
    english = _names("months", _LANGUAGES[:1]).get(name.casefold(), 0)
    return english or (in_any_language and _names("months", _LANGUAGES).get(name.casefold(), 0))


def is_weekday(name: str) -> bool:
    return any(
        name.casefold().replace("weds", "wed") in _names("days", some)
        for some in (_LANGUAGES[:1], _LANGUAGES)
    )


def offset(zone: str) -> str | None:
    """A time zone as ISO writes it, if its name settles that."""
    if not (match := _ZONE.fullmatch(zone.upper())):
        return None if zone else ""
    name, sign, hours, minutes = match.groups("")
    if name:
        return f"{_HOURS[name]:+03}:00" if _HOURS.get(name) else "Z"
    return f"{sign}{hours:0>2}:{minutes or '00'}"


def in_western_form(text: str) -> str:
    """`令和6年1月31日(水) 午後4時30分` becomes `2024/1/31 4:30 pm`."""
    if not (match := _EAST_ASIAN.fullmatch(text)):
        return text
    era, year, month, day, half, time = match.groups("")
    if clock := re.match(r"(\d\d?)時(?:(\d\d?)分)?(?:(\d\d?)秒)?", time):
        time = ":".join(part.zfill(2) for part in clock.groups("0")) + time[clock.end() :]
    year = str(_ERAS[era] + int(year.replace("元", "1"))) if era else year
    return f"{year}/{month}/{day} {time} {half and ('am' if half == '午前' else 'pm')}".strip()
