"""Inline tags of TMX and XLIFF as markers in text: <g1>…</g1> for a pair, and <x2/> for a tag that stands alone."""

import copy
import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from lxml import etree

from inweave.formats.xml import Element, local

MARKER = re.compile(r"</?g\d+>|<x\d+/>")
CHARACTER = "x-character"  # the type of a TMX code that stands for a character which XML cannot hold
_CONTAINERS = {"g", "pc", "hi", "mrk"}
_OPENING, _CLOSING = {"bpt", "bx", "sc"}, {"ept", "ex", "ec"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class _Code(NamedTuple):
    element: Element
    end: Element | None = None  # of a pair: the closing element, or `element` itself if it holds its text


def _change(element: Element) -> str:
    """`del` or `ins` for memoQ's and Trados's tracked changes."""
    sdl = {"x-sdl-deleted": "del", "x-sdl-added": "ins"}.get(element.get("mtype"), "")
    return sdl or element.get("{MQXliff}tctype", "")


def _holds_text(element: Element) -> bool:
    return local(element) in _CONTAINERS and element.get("translate") != "no" and element.get("mtype") != "protected"


def _items(segment: Element) -> Iterator[str | tuple[Element, bool]]:
    """Text, and each tag with whether this is its end, in reading order."""
    walk = etree.iterwalk(segment, events=("start", "end", "comment", "pi"))
    for event, element in walk:
        tracked = event in ("start", "end") and _change(element)
        if element is segment:
            yield (element.text or "") if event == "start" else ""
        elif event == "start" and element.get("type") == CHARACTER and re.fullmatch(r"[0-9A-F]{4}", element.text or ""):
            yield chr(int(element.text, 16))
        elif event == "start":
            if not tracked:
                yield element, False
            if _holds_text(element) and tracked != "del":
                yield element.text or ""
            else:
                walk.skip_subtree()
        else:
            if event == "end" and _holds_text(element) and not tracked:
                yield element, True
            yield element.tail or ""


def _codes(items: list[str | tuple[Element, bool]]) -> list[_Code]:
    codes: list[_Code] = []
    opened: dict[str | None, int] = {}
    for element, ends in (item for item in items if isinstance(item, tuple)):
        link = element.get("i") or element.get("rid") or element.get("startRef") or element.get("id")
        if local(element) in _CLOSING and link in opened:
            first = opened.pop(link)
            codes[first] = _Code(codes[first].element, element)
        elif not ends:
            if local(element) in _OPENING:
                opened[link] = len(codes)
            codes.append(_Code(element, element if _holds_text(element) else None))
    return codes


class Tagged:
    """A source segment. Its tags are numbered in order, so one sentence has the same text in every format."""

    def __init__(self, segment: Element) -> None:
        items = list(_items(segment)) if len(segment) else [segment.text or ""]
        self._codes = _codes(items)
        taken = {int(re.sub(r"\D", "", x)) for item in items if isinstance(item, str) for x in MARKER.findall(item)}
        numbers = (n for n in count(1) if n not in taken)
        self._markers = [_own_markers(code) or _numbered(code, next(numbers)) for code in self._codes]
        self.text = _joined(items, self._codes, self._markers)

    def translation(self, segment: Element) -> str:
        """A target's text with this source's markers. A tag that the source lacks is left out."""
        if not len(segment):
            return segment.text or ""
        items = list(_items(segment))
        codes = _codes(items)
        markers, unused = list(map(_own_markers, codes)), dict(enumerate(self._codes))
        for key in (lambda x: x.get("x") or x.get("id"), lambda x: x.text or x.get("i"), local):
            for i, code in enumerate(codes):
                wanted = key(code.element), code.end is None
                alike = (j for j, other in unused.items() if (key(other.element), other.end is None) == wanted)
                if not markers[i] and wanted[0] and (j := next(alike, None)) is not None:
                    markers[i] = self._markers[j]
                    del unused[j]
        return _joined(items, codes, markers)

    def write(self, text: str, into: Element) -> bool:
        """Fill an empty element with a translation, and each of the source's tags once, properly nested.

        Returns False if the text's markers did not allow that, so that the tags' places are estimates.
        """
        pairs = zip(self._codes, self._markers, strict=True)
        own = {marker: (code, end) for code, pair in pairs for end, marker in enumerate(pair)}
        wanted, found = ([x for x in MARKER.findall(side) if x in own] for side in (self.text, text))
        fits = found == wanted or (sorted(found) == sorted(wanted) and _nested(found))
        parent = into
        for piece in re.split(f"({MARKER.pattern})", text if fits else _estimated(self.text, text, set(own))):
            code, end = own.get(piece, (None, 0))
            if code is None:
                _append_text(parent, _NOT_XML.sub("\ufffd", piece))
            elif code.end is None or code.end is not code.element:
                parent.append(copy.deepcopy(code.end if end else code.element))
                parent[-1].tail = None
            elif end:
                parent = parent.getparent()
            else:
                parent = etree.SubElement(parent, code.element.tag, code.element.attrib)
        return fits


def _append_text(parent: Element, text: str) -> None:
    if len(parent):
        parent[-1].tail = (parent[-1].tail or "") + text
    else:
        parent.text = (parent.text or "") + text


def _numbered(code: _Code, number: int) -> tuple[str, ...]:
    return (f"<x{number}/>",) if code.end is None else (f"<g{number}>", f"</g{number}>")


def _own_markers(code: _Code) -> tuple[str, ...]:
    """A TMX code that holds a marker, as ours and OmegaT's do, keeps it."""
    texts = tuple(element.text or "" for element in code if element is not None)
    return texts if local(code.element.getroottree().getroot()) == "tmx" and all(map(MARKER.fullmatch, texts)) else ()


def _joined(items: list[str | tuple[Element, bool]], codes: list[_Code], markers: list[tuple[str, ...]]) -> str:
    names: dict[object, str] = {}
    for code, pair in zip(codes, markers, strict=True):
        names.update(zip([(code.element, False), (code.end, code.end is code.element)], pair, strict=False))
    # A lone tag that is left out may have been a line break.
    pieces = (x if isinstance(x, str) else names.get(x, "\0" * (local(x[0]) in ("ph", "x", "ut"))) for x in items)
    return re.sub(r"(?<=\w)\0+(?=\w)", " ", "".join(pieces)).replace("\0", "") if codes else "".join(pieces)


def _nested(markers: list[str]) -> bool:
    opened = []
    for marker in markers:
        if marker.startswith("<g"):
            opened.append(marker)
        elif marker.startswith("</") and (not opened or opened.pop() != marker.replace("/", "")):
            return False
    return True


def _estimated(source: str, text: str, markers: set[str]) -> str:
    """The text with the source's markers in their order, each at the word's edge that is about as far in."""
    bare, original = (MARKER.sub(lambda x: "" if x[0] in markers else x[0], side) for side in (text, source))
    bare = re.sub("  +", " ", bare)
    starts, ends = ([0, *(x.start() for x in re.finditer(edge, bare)), len(bare)] for edge in (r"\b\w", r"(?<=\w)\b"))
    pieces: list[str] = []
    done = removed = 0
    for found in (x for x in MARKER.finditer(source) if x[0] in markers):
        share = (found.start() - removed) / max(len(original), 1) * len(bare)
        place = max(min(ends if found[0][1] == "/" else starts, key=lambda edge: abs(edge - share)), done)
        pieces += bare[done:place], found[0]
        done, removed = place, removed + len(found[0])
    return "".join([*pieces, bare[done:]])


def write_codes(text: str, segment: Element) -> None:
    """Fill a TMX segment: markers become codes, and so do the characters that XML cannot hold."""
    pieces = re.split(f"({MARKER.pattern}|{_NOT_XML.pattern})", text)
    segment.text, tags = pieces[0], pieces[1::2]
    for place, (tag, after) in enumerate(zip(tags, pieces[2::2], strict=True)):
        number, opening = re.sub(r"\D", "", tag), tag.replace("/", "")
        paired = tags.count(opening) == tags.count(closing := f"</{opening[1:]}") == 1
        if len(tag) == 1:
            code = etree.SubElement(segment, "ph", type=CHARACTER)
        elif paired and tags.index(opening) <= place <= tags.index(closing):
            attributes = {"i": number, "x": number} if tag == opening else {"i": number}
            code = etree.SubElement(segment, "bpt" if tag == opening else "ept", attributes)
        else:
            code = etree.SubElement(segment, "ph", x=number)
        code.text, code.tail = f"{ord(tag):04X}" if len(tag) == 1 else tag, after
