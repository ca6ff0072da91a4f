"""Language codes and names."""

import re

from inweave.errors import InweaveError


def primary(code: str) -> str:
    """`de` for `de`, `DE-at` or `de_DE`."""
    return re.split("[-_]", code.strip().lower())[0]


def check_code(code: str) -> str:
    if not re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8})*", code):
        raise InweaveError(f"{code!r} is not a language code such as en or pt-BR")
    return code.lower().replace("_", "-")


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
    from babel import localedata

    return bool(re.fullmatch(r"[a-z]{2}([-_][a-z]{2})?", text)) and localedata.exists(primary(text))
