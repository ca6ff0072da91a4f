"""The one exception for a user's mistakes."""

import importlib
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


class InweaveError(ValueError):
    """Bad input or settings. The message is one line that names the cause."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InweaveError(f'{module} is not installed: run pip install ".[{extra}]" in a clone of inweave') from error


def check_text(text: str, what: str) -> None:
    """Refuse text that is blank, or holds the stray bytes that a mis-encoded argument leaves."""
    if not text.strip():
        raise InweaveError(f"{what} is empty")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InweaveError(f"{what} is not valid Unicode") from None


class ItemError(InweaveError):
    """A fault in one of several inputs, so that a caller who read them from a file can name the line."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(f"input {index + 1}: {cause}")
        self.index, self.cause = index, cause


def check_each(items: Iterable[T], check: Callable[[T], R]) -> list[R]:
    results: list[R] = []
    for item in items:
        try:
            results.append(check(item))
        except InweaveError as error:
            raise ItemError(len(results), str(error)) from None
    return results


def check_range(value: float, low: float, high: float, what: str) -> None:
    if not low <= value <= high:
        raise InweaveError(f"{what} must be from {low:,} to {high:,}, not {value}")
