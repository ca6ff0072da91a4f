"""What PO and XLIFF files have in common as things to translate."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from inweave.errors import InweaveError
from inweave.formats.languages import Stated, fits
from inweave.formats.table import Row

XLIFF = (".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff")
PO = (".po", ".pot")


class Filling(NamedTuple):
    text: str
    note: str  # one line
    review: bool


class Document(Protocol):
    stated: Stated

    def pairs(self, src: str, tgt: str) -> Iterator[Row]:
        """Every unit, with an empty target unless its translation is approved."""

    def open_units(self, tgt: str) -> list[tuple[int, str]]:
        """The line and source of each text that has no translation."""

    def filled(self, fillings: Sequence[Filling], tgt: str) -> bytes:
        """The file, with one filling for each of the units that `open_units` has just given."""


def open_document(path: Path) -> Document | None:
    """None if the suffix is not that of such a file."""
    if path.suffix.lower() in XLIFF:
        from inweave.formats.xliff import Xliff

        return Xliff(path)
    if path.suffix.lower() in (*PO, ".mo"):
        from inweave.formats.catalog import Catalog

        return Catalog(path)
    return None


def check_pair(name: object, stated: Stated, src: str, tgt: str) -> None:
    targets: Sequence[str | None] = stated.others or [None]
    if not any(fits(src, tgt, stated.src, target) for target in targets):
        own = f"from {stated.src} " * bool(stated.src) + f"to {', '.join(stated.others)}" * bool(stated.others)
        raise InweaveError(f"{name} is {own.strip()}, not from {src} to {tgt}")
