"""XLIFF 1.2 and 2.0, with the segments and states of Trados and memoQ."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from inweave.formats.document import Filling
from inweave.formats.inline import MARKER, Tagged
from inweave.formats.languages import Stated, code_in, fits
from inweave.formats.table import Row
from inweave.formats.text import printable
from inweave.formats.xml import Element, events, local

_SDL, _MEMOQ = "{http://sdl.com/FileTypes/SdlXliff/1.0}", "{MQXliff}"
_DONE = {"translated", "reviewed", "final", "signed-off"}
_UNTOUCHED = {"new", "needs-translation", "initial", "NotStarted"}
_UNAPPROVED = {
    "Draft",
    "RejectedTranslation",
    "PreTranslated",
    "MachineTranslated",
    "AssembledFromFragments",
    "Rejected",
}


class _Segment(NamedTuple):
    unit: Element  # <trans-unit> or <unit>
    source: Element  # <source>, or one <mrk> of a segmented one
    target: Element | None
    languages: tuple[str | None, str | None]

    @property
    def details(self) -> Element | None:
        """Trados's record of this segment."""
        own = (self.source.get("mid") or "").replace("_x0020_", " ")
        return next((x for x in self.unit.iterfind(f"{_SDL}seg-defs/{_SDL}seg") if x.get("id") == own), None)

    @property
    def states(self) -> set[str]:
        parent, details = self.source.getparent(), self.details
        holder = parent if local(parent) == "segment" else self.unit.find("{*}target")
        found = [None if holder is None else holder.get("state"), self.unit.get(f"{_MEMOQ}status")]
        return set(filter(None, [*found, None if details is None else details.get("conf")]))

    @property
    def approved(self) -> bool:
        states = self.states
        if states & (_UNAPPROVED | _UNTOUCHED) or any(state.startswith("needs-") for state in states):
            return False
        suggested = self.target is not None and self.target.get("state-qualifier") in ("fuzzy-match", "mt-suggestion")
        return bool(states & _DONE) or not (self.unit.get("approved") == "no" or suggested)

    @property
    def locked(self) -> bool:
        wanted = next((x.get("translate") for x in self.source.iterancestors() if x.get("translate")), "yes")
        details = self.details
        held = self.unit.get(f"{_MEMOQ}locked") == "locked" or (details is not None and details.get("locked") == "true")
        return wanted == "no" or held


def _marks(holder: Element | None) -> dict[str, Element]:
    return {} if holder is None else {x.get("mid"): x for x in holder.iter("{*}mrk") if x.get("mtype") == "seg"}


def _emptied(element: Element) -> Element:
    element.text = None
    del element[:]
    return element


def _add_after(element: Element, new: Element) -> Element:
    """On a line of its own, if its neighbors are."""
    before = element.getprevious()
    indent = element.getparent().text if before is None else before.tail
    element.addnext(new)
    new.tail, element.tail = element.tail, indent
    return new


def _beside(element: Element, name: str) -> Element:
    """A new element in the same namespace."""
    return element.makeelement(etree.QName(etree.QName(element).namespace, name).text)


class Xliff:
    def __init__(self, path: Path) -> None:
        *_, self._root = events(path, "xliff")
        self._segments = list(self._read())
        pairs = [segment.languages for segment in self._segments]
        self.stated = Stated(pairs[0][0] if pairs else None, tuple(dict.fromkeys(tgt for _, tgt in pairs if tgt)))

    def _read(self) -> Iterator[_Segment]:
        root = self._root
        for file in root.iterfind("{*}file"):
            src = code_in(root.get("srcLang") or file.get("source-language"))
            languages = src, code_in(root.get("trgLang") or file.get("target-language"))
            for unit in file.iter("{*}trans-unit", "{*}unit"):
                if local(unit.getparent()) not in ("body", "group", "file"):
                    continue
                for holder in [unit] if local(unit) == "trans-unit" else unit.iterfind("{*}segment"):
                    source, target = holder.find("{*}source"), holder.find("{*}target")
                    marks, translated = _marks(holder.find("{*}seg-source")), _marks(target)
                    if marks and (translated or target is None or not "".join(target.itertext()).strip()):
                        yield from (_Segment(unit, mark, translated.get(key), languages) for key, mark in marks.items())
                    elif source is not None:
                        yield _Segment(unit, source, target, languages)

    def pairs(self, src: str, tgt: str) -> Iterator[Row]:
        for segment in self._segments:
            tagged, usable = Tagged(segment.source), segment.target is not None and fits(src, tgt, *segment.languages)
            text = tagged.translation(segment.target) if usable and segment.approved else ""
            yield Row(segment.source.sourceline, [tagged.text, text if MARKER.sub("", text).strip() else ""])

    def _gaps(self, tgt: str) -> Iterator[tuple[_Segment, Tagged]]:
        """A copy of the source that is marked as not begun is no translation."""
        for segment in self._segments:
            tagged = Tagged(segment.source)
            text = "" if segment.target is None else tagged.translation(segment.target)
            missing = not MARKER.sub("", text).strip() or (
                text == tagged.text and segment.states & _UNTOUCHED and not segment.source.getparent().get("subState")
            )
            wanted = not segment.locked and fits("", tgt, None, segment.languages[1])
            if missing and wanted and MARKER.sub("", tagged.text).strip():
                yield segment, tagged

    def open_units(self, tgt: str) -> list[tuple[int, str]]:
        self._open = list(self._gaps(tgt))
        return [(segment.source.sourceline, tagged.text) for segment, tagged in self._open]

    def filled(self, fillings: Sequence[Filling], tgt: str) -> bytes:
        reviewed = set()  # in XLIFF 1.2 a unit's segments have one state
        for (segment, tagged), filling in zip(self._open, fillings, strict=True):
            placed = tagged.write(filling.text, _emptied(self._target(segment)))
            review = filling.review or not placed or (segment.unit in reviewed and local(segment.source) == "mrk")
            if review:
                reviewed.add(segment.unit)
            _mark(segment, review)
            _add_note(segment.unit, printable(filling.note) + "; tags guessed" * (not placed))
            if segment.languages[1] is None and local(segment.unit) == "unit":
                self._root.set("trgLang", tgt)
            elif segment.languages[1] is None:
                next(segment.unit.iterancestors("{*}file")).set("target-language", tgt)
        tree = self._root.getroottree()
        return etree.tostring(tree, encoding=tree.docinfo.encoding, xml_declaration=True)

    @staticmethod
    def _target(segment: _Segment) -> Element:
        """The element for the translation, made if need be."""
        if segment.target is not None:
            return segment.target
        holder = segment.unit if local(segment.unit) == "trans-unit" else segment.source.getparent()
        source, target = holder.findall("{*}source") + holder.findall("{*}seg-source"), holder.find("{*}target")
        if target is None:
            target = _add_after(source[-1], _beside(holder, "target"))
            target.attrib.update({key: value for key, value in source[0].items() if key.endswith("}space")})
        if local(segment.source) != "mrk":
            return target
        if not _marks(target):  # the segmented source's frame, with its segments empty
            frame = copy.deepcopy(source[-1])
            _emptied(target).text = frame.text
            target.extend(frame)
            for mark in _marks(target).values():
                _emptied(mark)
        marks, key = _marks(target), segment.source.get("mid")
        return marks[key] if key in marks else etree.SubElement(target, segment.source.tag, segment.source.attrib)


def _mark(segment: _Segment, review: bool) -> None:
    unit = segment.unit
    if local(unit) == "unit":
        holder = segment.source.getparent()
        holder.attrib.pop("subState", None)
        holder.attrib.update(
            {"state": "initial", "subState": "inweave:needs-review"} if review else {"state": "translated"}
        )
        return
    unit.find("{*}target").set("state", "needs-review-translation" if review else "translated")
    if review and unit.get("approved"):
        unit.set("approved", "no")
    if unit.get(f"{_MEMOQ}status"):
        unit.set(f"{_MEMOQ}status", "PreTranslated")
    if (details := segment.details) is not None:
        details.attrib.update({"conf": "Draft", "origin": "mt"} if review else {"conf": "Translated", "origin": "tm"})


def _add_note(unit: Element, text: str) -> None:
    note = _beside(unit, "note")
    note.text = text
    if local(unit) == "trans-unit":
        _add_after([*unit.findall("{*}target"), *unit.findall("{*}note")][-1], note).set("from", "inweave")
        return
    notes = unit.find("{*}notes")
    if notes is None:
        first = next(x for x in unit if local(x) in ("originalData", "segment", "ignorable"))
        first.addprevious(notes := _beside(unit, "notes"))
        notes.tail = unit.text
    note.set("category", "inweave")
    notes.append(note)
