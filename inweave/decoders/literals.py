"""Numbers, placeholders, options, tags and symbols: the parts of a sentence that a translation must carry over."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import regex

_LITERAL = regex.compile(
    r"""
    (?=[-%{$<−\d\p{So}\p{Sc}]) (?:
    (?P<placeholder>
        %% | %\(\w+\)[-+\#0]*\d*(?:\.\d+)?[a-zA-Z]
      | %(?:\d+\$)?[-+\#0']*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:[A-Z_]{3,}%?|q?(?:hh?|ll?|[zjtw])?\#?[a-zA-Z])
      | %\d+%? | %[<>]
      | \{\{\ ?[\w.]+\ ?\}\} | [$%]?\{[\w.\[\]]*(?:[!:][^{}\s]*)?\} | \$\(\w+\) | \$[A-Z_][A-Z_\d]+\$? | \$\d\b
    )
    | (?P<tag> </[a-zA-Z][\w:.-]*> | <[a-zA-Z][\w:.-]*(?:\s+[\w:.-]+=(?:"[^"<>]*"|'[^'<>]*'))*\s*/?> )
    | (?P<option> (?<![\w)\]»«"“”'’>-]-?)--?[a-zA-Z](?:[\w-]*\w)? | (?<=(?:^|[\s(])[»«"“„'‘\[])--?[a-zA-Z](?:[\w-]*\w)?
        | (?<=%<)--?[a-zA-Z](?:[\w-]*\w)? )
    | (?P<number> (?:(?<=^|[\s(=])[-−](?=\d))?\d+(?:[.,]\d+)* )
    | (?P<symbol> \p{So}|\p{Sc} )
    )
    """,
    regex.VERBOSE,
)
_POSITION = regex.compile(r"^%(\d+)\$")
_UNNAMED = regex.compile(r"%(?![\d]+[$%]|\d+$|[%(<>]|[A-Z_]{3})")
_ELLIPSIS = regex.compile(r"(?<=\p{L}(?:,| und| oder| bzw\.| en| of| och| og| eller) )-\p{L}{3,}\b(?!-)")
_QUOTES = {"»«", "«»", "„“", "“”", "‘’", '""', "''", "()", "[]"}
_MARKUP = regex.compile(r"^</|/>$|=|^<(?:b|i|u|a|p|br|hr|em|tt|span|code)>$")


class Literal(NamedTuple):
    kind: str
    text: str
    start: int
    end: int

    @property
    def key(self) -> tuple[str, str]:
        """What must match. Languages differ in a number's separators."""
        return self.kind, self.text.replace(",", ".").replace("−", "-") if self.kind == "number" else self.text


def find_literals(text: str) -> list[Literal]:
    found = [Literal(str(m.lastgroup), m[0], m.start(), m.end()) for m in _LITERAL.finditer(text)]
    # "<file>" with no closing tag is a word to translate.
    return [x for x in found if x.kind != "tag" or _MARKUP.search(x.text) or f"</{x.text[1:]}" in text]


def _replaced(text: str, changes: Iterable[tuple[Literal, str]]) -> str:
    pieces: list[str] = []
    done = 0
    for literal, new in sorted(changes, key=lambda change: change[0][2:]):
        pieces += text[done : literal.start], new
        done = literal.end
    return "".join([*pieces, text[done:]])


def _surplus(these: list[Literal], those: list[Literal]) -> list[Literal]:
    """Those of `these` left over once each of `those` has claimed its first equal."""
    left, surplus = Counter(x.key for x in those), []
    for literal in these:
        left[literal.key] -= 1
        if left[literal.key] < 0:
            surplus.append(literal)
    return surplus


def substitute(text: str, source: str, target: str) -> str | None:
    """Translate a text that differs from a stored source only in its literals, if their places are certain."""
    new, old = find_literals(text), find_literals(source)
    if not new or _replaced(text, ((x, f"\0{x.kind}") for x in new)) != _replaced(
        source, ((x, f"\0{x.kind}") for x in old)
    ):
        return None
    becomes, places = defaultdict(list), defaultdict(list)
    for stored, given in zip(old, new, strict=True):
        becomes[stored.key].append((stored.text, given.text))
    for literal in find_literals(target):
        places[literal.key].append(literal)
    changes = []
    for key, pairs in becomes.items():
        if all(before == after for before, after in pairs):
            continue
        if len(places[key]) != len(pairs) or (key[0] == "number" and len(set(pairs)) > 1):
            return None
        for (before, after), place in zip(pairs, places[key], strict=True):
            swapped = key[0] == "number" and before.replace("−", "-") != place.text.replace("−", "-")
            changes.append((place, after.translate(str.maketrans(".,", ",.")) if swapped else after))
    return _replaced(target, changes)


def _written(wanted: list[Literal], output: str) -> list[Literal]:
    """The output's literals, without the ends of compounds that look like options: "Dateiname und -größe"."""
    known = {literal.text for literal in wanted}
    return [x for x in find_literals(output) if x.text in known or not _ELLIPSIS.match(output, x.start)]


def unnumbered(wanted: list[Literal], found: list[Literal]) -> list[Literal]:
    """Read "%2$s" as the source's second "%s": translators number placeholders in order to move them."""
    plain = [x.text for x in wanted if _UNNAMED.match(x.text)]

    def read(literal: Literal) -> Literal:
        position, text = _POSITION.match(literal.text), _POSITION.sub("%", literal.text)
        return literal._replace(text=text) if position and plain[int(position[1]) - 1 :][:1] == [text] else literal

    return list(map(read, found))


def repair(text: str, output: str, source: str = "", target: str = "") -> tuple[str, list[str]]:
    """Give the output exactly the text's literals, and flag the kinds for which that took a guess.

    Foreign literals are replaced by the missing ones of their kind, in order. If the two do not pair
    off, the surplus is removed or put in. What the neighbor's translator added, as its `target` shows
    against its `source`, stays.
    """
    wanted = find_literals(text)
    found = unnumbered(wanted, _written(wanted, output))
    missing, foreign = _surplus(wanted, found), _surplus(found, wanted)
    if not (missing or foreign) or not output.strip():
        return output, []
    foreign = _surplus(foreign, _surplus(find_literals(target), find_literals(source)))
    changes: list[tuple[Literal, str]] = []
    flags = []
    for kind in sorted({literal.kind for literal in missing + foreign}):
        absent, wrong, ours, theirs = (
            [x for x in group if x.kind == kind] for group in (missing, foreign, wanted, found)
        )
        if len(absent) != len(wrong):
            flags.append(f"{kind}s guessed")
        elif (
            kind == "placeholder"
            and len(ours) == len(theirs)
            and all(_UNNAMED.match(output[x.start :]) for x in theirs)
        ):
            absent, wrong = ours, theirs  # their order is their meaning
        changes += [(old, new.text) for old, new in zip(wrong, absent, strict=False)]
        changes += [(_with_surroundings(literal, output), "") for literal in wrong[len(absent) :]]
        for literal in absent[len(wrong) :]:
            place = max(_place(text, literal, output, found), wrong[-1].end if wrong else 0)
            changes.append((Literal(kind, "", place, place), f" {literal.text}" if place else f"{literal.text} "))
    return _replaced(output, changes).strip(), flags


def _with_surroundings(literal: Literal, output: str) -> Literal:
    """With the quotes around it and the space before, which go when it does."""
    quoted = output[literal.start - 1 : literal.start] + output[literal.end : literal.end + 1] in _QUOTES
    start = literal.start - quoted
    return literal._replace(start=start - (output[start - 1 : start] == " "), end=literal.end + quoted)


def _place(text: str, literal: Literal, output: str, taken: list[Literal]) -> int:
    """The end of the word that precedes the literal, if the output has it, or else of the word about as far in."""
    before, size = text[: literal.start].split(), len(text.split()) - 1
    words = [
        m for m in regex.finditer(r"\S+", output.rstrip(".!?:")) if not any(x.start < m.end() < x.end for x in taken)
    ]
    same = [word for word in words if before and word[0] == before[-1]]
    if len(same) == 1:
        return same[0].end()
    count = min(round(len(before) / max(size, 1) * len(words)), len(words))
    return words[count - 1].end() if count else 0


def mismatches(text: str, output: str) -> list[str]:
    """Flags for the kinds of literal that the output does not carry over as they are."""
    wanted = find_literals(text)
    written = _written(wanted, output)
    found = unnumbered(wanted, written)
    kinds = {literal.kind for literal in _surplus(wanted, found) + _surplus(found, wanted)}
    flags = [f"{kind}s differ" for kind in sorted(kinds)]
    orders = [[x.text for x in group if _UNNAMED.match(x.text)] for group in (wanted, written)]
    if "placeholder" not in kinds and orders[0] != orders[1]:
        flags.append("placeholders reordered")
    if "tag" not in kinds and _nested(wanted) and not _nested(found):
        flags.append("tags misnested")
    return flags


def _nested(literals: list[Literal]) -> bool:
    tags = [(x.text[1] == "/", regex.split(r"[\s>]", x.text.lstrip("</"))[0]) for x in literals if x.kind == "tag"]
    closed, opened = {name for closing, name in tags if closing}, []
    for closing, name in tags:
        if not closing and name in closed:
            opened.append(name)
        elif closing and (not opened or opened.pop() != name):
            return False
    return True
