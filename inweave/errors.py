"""The one exception for a user's mistakes."""

import importlib
from types import ModuleType


class InweaveError(ValueError):
    """Bad input or settings. The message is one line that names the cause."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InweaveError(
            f'{module} is not installed: run pip install ".[{extra}]" in a clone of inweave'
        ) from error


def check_text(text: str, what: str) -> None:
    """Refuse text that is blank, or holds the stray bytes that a mis-encoded argument leaves."""
    if not text.strip():
        raise InweaveError(f"{what} is empty")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InweaveError(f"{what} is not valid Unicode") from None
