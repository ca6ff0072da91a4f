import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from translate.storage import factory, xliff, xliff2

from inweave import InweaveError, Memory
from inweave.formats.document import Filling, open_document
from inweave.formats.inline import Tagged
from inweave.formats.parallel import read_units

PO = r"""# A catalog
msgid ""
msgstr ""
"Project-Id-Version: app 1\n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#. kept comment
#: app.c:1
msgctxt "menu"
msgid "Open"
msgstr "Öffnen"

#, fuzzy
msgid "Shut"
msgstr "Zu"

#: app.c:2
#, c-format
msgid "The file %s could not be saved.\n"
msgstr ""

msgid "The file could not be opened."
msgstr ""

#, c-format
msgid "%d file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#~ msgid "Old"
#~ msgstr "Alt"
"""
XLIFF_1 = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file original="a" datatype="html" source-language="en-US" target-language="de"><body>
<trans-unit id="1"><source>Open</source><target>Öffnen</target></trans-unit>
<trans-unit id="2"><source> Tap <g id="1">Pay</g> for <x id="2"/> items &lt;now&gt;</source>
<note>kept</note></trans-unit>
<trans-unit id="3" translate="no"><source>Brand</source></trans-unit>
<trans-unit id="4"><source>Shut</source><target state="needs-review-translation">Zu</target></trans-unit>
</body></file></xliff>"""
XLIFF_2 = """<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><file id="f">
<unit id="1"><segment><source>Open</source><target>Öffnen</target></segment></unit>
<unit id="2"><segment><source> Tap <pc id="1">Pay</pc> for <ph id="2"/> items &lt;now&gt;</source></segment></unit>
<unit id="3" translate="no"><segment><source>Brand</source></segment></unit>
<unit id="4"><segment state="initial"><source>Shut</source><target>Zu</target></segment></unit>
</file></xliff>"""


def in_toolkit(path):
    """Its units."""
    if path.suffix == ".po":
        return factory.getobject(str(path)).units
    return (xliff2.Xliff2File if b"document:2.0" in path.read_bytes() else xliff.xlifffile).parsefile(str(path)).units


def msgfmt(path, *options):
    if not shutil.which("msgfmt"):
        pytest.skip("gettext is not installed")
    subprocess.run(["msgfmt", "-c", *options, "-o", path.with_suffix(".mo"), path], check=True)


def test_only_approved_entries_make_a_memory(tmp_path):
    (tmp_path / "a.po").write_text(
        PO.replace('[0] ""', '[0] "%d Datei"').replace('[1] ""', '[1] "%d Dateien"'), "utf-8"
    )
    memory = Memory.load(tmp_path / "a.po")
    assert (list(memory), memory.skipped) == (
        [("Open", "Öffnen"), ("%d file", "%d Datei"), ("%d files", "%d Dateien")],
        4,
    )
    assert len((document := open_document(tmp_path / "a.po")).open_units("de")) == 2
    (tmp_path / "a.po").write_bytes(document.filled([Filling("%s\n", "", True)] * 2, "de"))
    msgfmt(tmp_path / "a.po")
    assert set(Memory.load(tmp_path / "a.mo")) == set(memory)


@pytest.mark.parametrize(("language", "forms"), [("ja", ["s"]), ("de", ["", "s"]), ("pl", ["", "s", "s"])])
def test_plural_entries_get_the_languages_forms(tmp_path, language, forms):
    (path := tmp_path / "a.po").write_text(PO, "utf-8")
    document = open_document(path)
    path.write_bytes(
        document.filled([Filling(x, "a\nnote\x1b", True) for _, x in document.open_units(language)], language)
    )
    assert factory.getobject(str(path)).findunit("%d file").target.strings == [f"%d file{end}" for end in forms]
    msgfmt(path, "--use-fuzzy")


def test_a_catalog_is_filled_where_it_is_empty(cli, t5, examples, tmp_path):
    (path := tmp_path / "a.po").write_text(PO, "utf-8")
    status, output, messages = cli(
        "translate", "--memory", examples / "memory.en-de.tsv", "--input", path, "--output", path
    )
    assert (status, output) == (0, "") and re.fullmatch(
        r"4 units: 1 exact, \d edited, \d machine translated; \d flagged\n", messages
    )
    units = {str(unit.source): unit for unit in in_toolkit(path)}
    saved, exact = units["The file %s could not be saved.\n"], units["The file could not be opened."]
    assert (
        re.fullmatch(r"Die Datei %s .*gespeichert werden\.\n", saved.target)
        and saved.isfuzzy()
        and "% match" in saved.getnotes()
    )
    assert not exact.isfuzzy() and "exact match" in exact.getnotes()
    assert all(PO.split("\n\n")[i].strip() in path.read_text("utf-8") for i in (1, 2, 6))
    msgfmt(path, "--use-fuzzy")


@pytest.mark.parametrize("content", [XLIFF_1, XLIFF_2])
def test_xliff_is_filled_with_its_tags(cli, t5, examples, tmp_path, content):
    (tmp_path / "a.xlf").write_text(content, "utf-8")
    cli(
        "translate",
        "--memory",
        examples / "memory.en-de.tsv",
        "--input",
        tmp_path / "a.xlf",
        "--output",
        tmp_path / "b.xlf",
    )
    targets = list(etree.parse(tmp_path / "b.xlf").iter("{*}target"))
    assert len(targets) == 3 and sorted(x.get("id") for x in targets[1].iterdescendants()) == ["1", "2"]
    assert targets[1].text.startswith(" ") and "<" in "".join(targets[1].itertext())
    assert len(in_toolkit(tmp_path / "b.xlf")) == 4
    assert list(Memory.load(tmp_path / "b.xlf")) == [("Open", "Öffnen")]  # what needs review is not approved


@given(st.lists(st.sampled_from(["Wort", " ", "<g1>", "</g1>", "<g2>", "</g2>", "<x3/>", "<b>", "&", "\x07"])))
def test_whatever_a_model_writes_each_tag_is_written_once(pieces):
    source = etree.fromstring('<source>a <g id="1">b <bpt id="2">[</bpt>c<ept id="2">]</ept></g> <x id="3"/></source>')
    target = etree.Element("target")
    Tagged(source).write("".join(pieces), target)
    assert sorted(x.tag for x in target.iterdescendants()) == ["bpt", "ept", "g", "x"]
    assert "".join(target.itertext()).count("Wort") == pieces.count("Wort")


def test_faults_leave_the_earlier_output(cli, examples, tmp_path):
    (tmp_path / "out").write_text("earlier")
    cases = {
        "a.po": (PO.replace('msgid "Shut"', "msgid Shut"), "a.po, line 15: not a valid"),
        "b.xlf": (XLIFF_1[:-9], "b.xlf, line 8: not well-formed"),
        "c.xlf": (XLIFF_1.replace('"de"', '"fr"'), "not from en-us to fr"),
    }
    Memory.load(examples / "memory.en-de.tsv").save(tmp_path / "tm")
    for name, (content, message) in cases.items():
        (tmp_path / name).write_text(content, "utf-8")
        status, _, messages = cli(
            "translate", "--memory", tmp_path / "tm", "--input", tmp_path / name, "--output", tmp_path / "out"
        )
        assert status == 2 and message in messages and (tmp_path / "out").read_text() == "earlier"
    with pytest.raises(InweaveError, match="is from en-us to fr, not from en to de"):
        Memory.load(tmp_path / "c.xlf", "en", "de")


def test_every_public_file_is_read_and_filled(data, tmp_path):
    for path in sorted((data / "formats").iterdir()):
        if path.suffix == ".tmx":
            tgt = {"dgt": "de", "heartsome": "de", "okapi": "de", "translate": "ca"}.get(path.name.split("-")[0], "fr")
            memory = Memory.load(path, "en", tgt)
            assert len(memory) + memory.skipped == len(etree.parse(path).findall(".//{*}tu")), path
            continue
        document = open_document(path)
        tgt = next(iter(document.stated.others), "ru")
        before, gaps = read_units([path], "en", tgt), document.open_units(tgt)
        (out := tmp_path / path.name).write_bytes(document.filled([Filling(x, "note", True) for _, x in gaps], tgt))
        assert before and [x.cells for x in read_units([out], "en", tgt)] == [x.cells for x in before], path
        assert not open_document(out).open_units(tgt)
        assert in_toolkit(out)
        if path.suffix == ".po":
            msgfmt(out)


def test_mixed_line_ends_lose_nothing(tmp_path):
    (tmp_path / "a.po").write_bytes(PO.encode())
    (tmp_path / "b.po").write_bytes(PO.replace("\n", "\r\n", 12).encode())
    assert read_units([tmp_path / "b.po"], "en", "de") == read_units([tmp_path / "a.po"], "en", "de")
