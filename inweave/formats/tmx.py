"""TMX 1.1 to 1.4, a unit at a time."""

from collections.abc import Iterable, Iterator
from importlib import metadata
from itertools import islice, product
from pathlib import Path

from lxml import etree

from inweave.errors import InweaveError
from inweave.files import atomic_write
from inweave.formats.inline import Tagged, write_codes
from inweave.formats.languages import Stated, closeness, code_in
from inweave.formats.table import Row
from inweave.formats.xml import LANG, Element, events, local

_SAMPLE = 1000  # units read to learn the languages


def _units(path: Path) -> Iterator[tuple[Element, list[tuple[str, Element]]]]:
    """Each unit with its variants' codes and segments. Earlier units are dropped from memory."""
    codes: dict[str | None, str] = {}
    for unit in events(path, "tmx", "tu"):
        if local(unit) == "tu":
            variants = []
            for segment in unit.iter("{*}seg"):
                given = segment.getparent().get(LANG) or segment.getparent().get("lang")
                if given not in codes:
                    codes[given] = code_in(given) or "none"
                variants.append((codes[given], segment))
            yield unit, variants
            while unit.getprevious() is not None:
                del unit.getparent()[0]


def stated(path: Path) -> Stated:
    src, codes = None, {}
    for unit, variants in islice(_units(path), _SAMPLE):
        header = unit.getroottree().find("{*}header")
        src = src or code_in(unit.get("srclang") or (None if header is None else header.get("srclang")))
        codes.update(dict(variants))
    return Stated(src, tuple(codes))


def read(path: Path, src: str, tgt: str) -> Iterator[Row]:
    """A unit that lacks either language has empty sides."""
    choices: dict[tuple[str, ...], tuple[int, int] | None] = {}
    for unit, variants in _units(path):
        codes = tuple(code for code, _ in variants)
        if codes not in choices:
            choices[codes] = _choose(codes, src, tgt)
        if (choice := choices[codes]) is None:
            yield Row(unit.sourceline, ["", ""])
            continue
        source, target = variants[choice[0]][1], variants[choice[1]][1]
        if len(source) or len(target):
            yield Row(unit.sourceline, [(tagged := Tagged(source)).text, tagged.translation(target)])
        else:
            yield Row(unit.sourceline, [source.text or "", target.text or ""])
    if not any(choices.values()):
        found = ", ".join(sorted({code for codes in choices for code in codes})) or "none"
        raise InweaveError(f"{path}: no unit has both {src} and {tgt}; the languages found are {found}")


def _choose(codes: tuple[str, ...], src: str, tgt: str) -> tuple[int, int] | None:
    """The closest codes. Among equals, a bare language comes before its regions, then the first."""
    sources = sorted((-closeness(src, code), len(code), i) for i, code in enumerate(codes) if closeness(src, code))
    targets = sorted((-closeness(tgt, code), len(code), i) for i, code in enumerate(codes) if closeness(tgt, code) > 1)
    return next(((s[2], t[2]) for t, s in product(targets, sources) if s[2] != t[2]), None)


def write(path: Path, pairs: Iterable[tuple[str, str]], src: str, tgt: str) -> None:
    header = {
        "creationtool": "inweave", "creationtoolversion": metadata.version("inweave"), "segtype": "sentence",
        "o-tmf": "inweave", "adminlang": "en", "srclang": src, "datatype": "plaintext",
    }  # fmt: skip
    with atomic_write(path) as file, etree.xmlfile(file, encoding="UTF-8") as xml:
        xml.write_declaration()
        with xml.element("tmx", version="1.4"):
            xml.write("\n", etree.Element("header", header), "\n")
            with xml.element("body"):
                for pair in pairs:
                    unit = etree.Element("tu")
                    for code, text in zip((src, tgt), pair, strict=True):
                        write_codes(text, etree.SubElement(etree.SubElement(unit, "tuv", {LANG: code}), "seg"))
                    xml.write("\n", unit)
