"""Parsing XML with nothing read from outside the file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from lxml import etree

from inweave.errors import InweaveError

Element: TypeAlias = Any
LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def local(element: Element) -> str:
    """The name without its namespace; empty for a comment or an instruction."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def events(path: Path, root: str, *names: str) -> Iterator[Element]:
    """Each element of these names as it is completed, and last the root, which must be named `root`."""
    tags = [f"{{*}}{name}" for name in (root, *names)]
    with path.open("rb") as file:
        # Trados embeds whole documents in one node, hence `huge_tree`. Entity expansion stays limited.
        parser = etree.iterparse(file, tag=tags, resolve_entities="internal", no_network=True, huge_tree=True)
        try:
            yield from (element for _, element in parser)
        except etree.XMLSyntaxError as error:
            cause = error.msg.split(", line ")[0].strip()
            raise InweaveError(f"{path}, line {error.lineno or 1}: not well-formed XML ({cause})") from None
    if local(parser.root) != root:
        raise InweaveError(f"{path}, line {parser.root.sourceline}: expected <{root}>, not <{local(parser.root)}>")
