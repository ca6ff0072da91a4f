"""Language codes and names."""

import re
from typing import NamedTuple

from inweave.errors import InweaveError

_CODE = r"[A-Za-z]{2,3}(?:[-_][A-Za-z0-9]{2,8})*"
_SCRIPTS = {"zh-cn": "zh-hans", "zh-sg": "zh-hans", "zh-tw": "zh-hant", "zh-hk": "zh-hant"}


class Stated(NamedTuple):
    """What a file says of its languages."""

    src: str | None = None
    others: tuple[str, ...] = ()


def primary(code: str) -> str:
    """`de` for `de`, `DE-at` or `de_DE`."""
    return re.split("[-_]", code.strip().lower())[0]


def code_in(text: str | None) -> str | None:
    """A file's code, such as de_DE.UTF-8, in lower case with hyphens. Trados writes FI-01 for plain Finnish."""
    found = re.fullmatch(rf"({_CODE})(?:\.[\w-]+)?(?:@\w+)?", (text or "").strip())
    return None if found is None else found[1].lower().replace("_", "-").removesuffix("-01")


def check_code(code: str) -> str:
    if not re.fullmatch(_CODE, code):
        raise InweaveError(f"{code!r} is not a language code such as en or pt-BR")
    return code.lower().replace("_", "-")


def closeness(wanted: str, found: str) -> int:
    """3 for the same code, 2 if one narrows the other, 1 for another region, and 0 for another language."""
    a, b = (_SCRIPTS.get(code, code).split("-") for code in (wanted.lower(), found))
    if a[0] != b[0]:
        return 0
    return 3 if a == b else 2 if all(x == y for x, y in zip(a, b, strict=False)) else 1


def fits(src: str, tgt: str, found_src: str | None, found_tgt: str | None) -> bool:
    """Any region of the source language will do, but not of the target's: pt-PT is no translation into pt-BR."""
    return (not found_src or closeness(src, found_src) > 0) and (not found_tgt or closeness(tgt, found_tgt) > 1)


def names(code: str) -> set[str]:
    """What a column in that language may be headed, in lower case."""
    from babel import Locale, UnknownLocaleError

    try:
        locale = Locale.parse(primary(code))
    except (UnknownLocaleError, ValueError):
        return {primary(code)}
    return {name.lower() for name in (primary(code), locale.english_name, locale.display_name) if name}


def is_code(text: str) -> bool:
    """Whether this is the two-letter code of a known language, with or without a region."""
    if not re.fullmatch(r"[a-z]{2}([-_][a-z]{2})?", text):
        return False
    from babel import localedata

    return localedata.exists(primary(text))


def heading_code(cell: str) -> str | None:
    """The language that a lower-cased heading names by its code or in English."""
    if is_code(cell):
        return code_in(cell)
    from babel import Locale

    named = (code for code, name in Locale("en").languages.items() if name.lower() == cell and len(code) == 2)
    return next(named, None)
