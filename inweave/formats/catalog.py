"""gettext catalogs: PO, POT and MO."""

import gettext
import io
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from babel import UnknownLocaleError
from babel.messages.plurals import get_plural
from translate.storage import base, mo, pypo

from inweave.errors import InweaveError
from inweave.formats.document import Filling
from inweave.formats.languages import Stated, code_in, primary
from inweave.formats.table import Row
from inweave.formats.text import printable, read_bytes

_MANY = 5  # a count that takes the general plural in nearly every language


def _strings(text: Any) -> list[str]:
    return [str(string) for string in getattr(text, "strings", [text or ""])]


class Catalog:
    def __init__(self, path: Path) -> None:
        self._path, self._compiled, data = path, path.suffix.lower() == ".mo", read_bytes(path)
        if not self._compiled and 0 < data.count(b"\r\n") < data.count(b"\n"):  # the parser takes one kind of line end
            data = data.replace(b"\r\n", b"\n")
        try:
            self._store: Any = (mo.mofile if self._compiled else pypo.pofile).parsestring(data)
        except (ValueError, LookupError, struct.error, base.ParseError) as error:
            found = re.fullmatch(r"(?s)(.*?) on line (\d+):.*", str(error))
            where, cause = (f", line {found[2]}", found[1]) if found else ("", error)
            raise InweaveError(f"{path}{where}: not a valid gettext catalog ({cause})") from None
        self._header = self._store.parseheader()
        src, tgt = (code_in(self._header.get(key)) for key in ("X-Source-Language", "Language"))
        self.stated = Stated(src, (tgt,) if tgt and path.suffix.lower() != ".pot" else ())
        self._units = [unit for unit in self._store.units if unit.source and not unit.isheader()]

    def _plurals(self, tgt: str) -> tuple[str, int, Callable[[int], int]]:
        """The header's rule, or else the language's; its number of forms; and the form for a count."""
        rule = self._header.get("Plural-Forms", "")
        if not re.search(r"nplurals\s*=\s*\d", rule):
            try:
                rule = get_plural(primary(tgt)).plural_forms
            except (UnknownLocaleError, ValueError):
                rule = "nplurals=2; plural=(n != 1);"
        found = re.search(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)", rule)
        try:
            return rule, int(found[1]), gettext.c2py(found[2].strip())  # type: ignore[index]
        except (TypeError, ValueError):
            raise InweaveError(f"{self._path}: the header's Plural-Forms cannot be read: {rule}") from None

    def pairs(self, src: str, tgt: str) -> Iterator[Row]:
        """A plural entry is two units."""
        form = self._plurals(tgt)[2] if any(len(_strings(unit.source)) > 1 for unit in self._units) else int
        for unit in self._units:
            sources, targets = _strings(unit.source), _strings(unit.target)
            forms = [0] if len(sources) == 1 else [form(1), form(_MANY)]
            for source, index in zip(sources, forms, strict=False):
                approved = index < len(targets) and not (unit.isfuzzy() or unit.isobsolete())
                yield Row(unit.line_number or 0, [source, targets[index] if approved else ""])

    def _gaps(self, tgt: str) -> Iterator[tuple[Any, list[str], dict[int, str]]]:
        """Each entry that lacks a translation: its forms so far, and the source of each that is empty."""
        if self._compiled:
            raise InweaveError(f"{self._path}: a compiled catalog has nothing to fill; give its PO file")
        _, count, form = self._plurals(tgt)
        for unit in self._units:
            sources, targets = _strings(unit.source), _strings(unit.target)
            if unit.hasplural():
                sources = [sources[0 if index == form(1) and count > 1 else -1] for index in range(count)]
                targets = targets + [""] * (count - len(targets)) if any(targets) else [""] * count
            empty = {i: source for i, source in enumerate(sources) if not targets[i]}
            if empty and not unit.isobsolete():
                yield unit, targets, empty

    def open_units(self, tgt: str) -> list[tuple[int, str]]:
        self._open = list(self._gaps(tgt))
        return [(unit.line_number, source) for unit, _, empty in self._open for source in empty.values()]

    def filled(self, fillings: Sequence[Filling], tgt: str) -> bytes:
        """An exact match is fuzzy too where a context or a plural form may call for other words."""
        remaining = iter(fillings)
        for unit, targets, empty in self._open:
            own = [next(remaining) for _ in empty]
            for index, filling in zip(empty, own, strict=True):
                targets[index] = filling.text
            unit.target = targets
            if any(filling.review for filling in own) or unit.hasplural() or unit.getcontext():
                unit.markfuzzy()
            for note in dict.fromkeys(filling.note for filling in own):
                unit.addnote(printable(f"inweave: {note}"), "translator")
        self._complete_header(tgt)
        self._store.serialize(out := io.BytesIO())
        return out.getvalue()

    def _complete_header(self, tgt: str) -> None:
        """What a template leaves open, and gettext needs."""
        language, _, region = tgt.partition("-")
        fields = {} if self.stated.others else {"Language": f"{language}_{region.upper()}".rstrip("_")}
        rule = self._plurals(tgt)[0]
        if rule != self._header.get("Plural-Forms") and (
            "Plural-Forms" in self._header or any(unit.hasplural() for unit in self._units)
        ):
            fields["Plural_Forms"] = rule
        if not re.search(r"charset=(?!CHARSET)", self._header.get("Content-Type", "")):
            fields |= {"Content_Type": "text/plain; charset=UTF-8", "Content_Transfer_Encoding": "8bit"}
        if fields:
            self._store.updateheader(add=True, **fields)
