import pytest
from hypothesis import given
from hypothesis import strategies as st
from translate.storage.tmx import tmxfile

from inweave import InweaveError, Memory

TMX = """<?xml version="1.0" encoding="{}"?>
<tmx version="1.4"><header srclang="EN-us"/><body>
<tu><tuv xml:lang="de-DE"><seg>Öffnen</seg></tuv><tuv xml:lang="EN-us"><seg>Open</seg></tuv></tu>
<tu><tuv xml:lang="en-US"><seg>No German</seg></tuv></tu>
<tu><tuv lang="en"><seg>A <bpt i="7" x="1">[b]</bpt>b<ept i="7">[/b]</ept><!-- c --> <ph x="2">[br]</ph>c</seg></tuv>
<tuv lang="de"><seg><ph x="2">[br]</ph>C <bpt i="1" x="1">[b]</bpt>B<ept i="1">[/b]</ept> A<ph x="9"/>D</seg></tuv></tu>
</body></tmx>"""
PAIRS = [("Open", "Öffnen"), ("A <g1>b</g1> <x2/>c", "<x2/>C <g1>B</g1> A D")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "iso-8859-1"])
def test_encodings_directions_and_tags(tmp_path, encoding):
    declared = encoding.removesuffix("-sig").removesuffix("-le").removesuffix("-be")
    (tmp_path / "a.TMX").write_bytes(("\ufeff" * ("16" in encoding) + TMX.format(declared)).encode(encoding))
    memory = Memory.load(tmp_path / "a.TMX", "en", "de")
    assert (list(memory), memory.skipped) == (PAIRS, 1)
    assert list(Memory.load(tmp_path / "a.TMX")) == PAIRS
    assert next(iter(Memory.load(tmp_path / "a.TMX", "de", "en"))) == PAIRS[0][::-1]


def test_no_pair_lists_the_codes(tmp_path):
    (tmp_path / "a.tmx").write_text(TMX.format("utf-8"), "utf-8")
    with pytest.raises(InweaveError, match="languages found are de, de-de, en, en-us"):
        Memory.load(tmp_path / "a.tmx", "en", "fr")


def test_a_cut_file_leaves_the_old_memory(cli, tmp_path):
    Memory.build(PAIRS).save(tmp_path / "tm")
    (tmp_path / "cut.tmx").write_text(TMX.format("utf-8")[:300], "utf-8")
    status, _, message = cli("memory", "build", tmp_path / "cut.tmx", "--output", tmp_path / "tm")
    assert status == 2 and "cut.tmx, line 5" in message and list(Memory.load(tmp_path / "tm")) == PAIRS


@pytest.mark.parametrize("entity", ['SYSTEM "{secret}"', '"&b;&b;&b;&b;"'])
def test_outside_and_exploding_entities_are_refused(tmp_path, entity):
    (tmp_path / "secret").write_text("hidden")
    names = "bcdefghijklmnop"
    chain = "".join(f'<!ENTITY {a} "{f"&{b};" * 9}">' for a, b in zip(names, names[1:] + "z", strict=True))
    doctype = f'<!DOCTYPE tmx [<!ENTITY z "z">{chain}<!ENTITY a {entity.format(secret=tmp_path / "secret")}>]>'
    (tmp_path / "a.tmx").write_text(
        TMX.format("utf-8").replace("<tmx", doctype + "<tmx").replace("Open", "&a;"), "utf-8"
    )
    with pytest.raises(InweaveError, match="not well-formed"):
        Memory.load(tmp_path / "a.tmx", "en", "de")


texts = st.lists(st.sampled_from([*'a <&>"\r\n\t\x1b☃', "<g1>", "</g1>", "<g5>", "</g5>", "<x2/>", "]]>"])).map("".join)


@given(st.lists(st.tuples(texts, texts), max_size=4))
def test_an_export_reads_back_the_same(tmp_path, pairs):
    memory = Memory.build([*pairs, ("plain", "<schlicht> & so")], "en", "pt-BR")
    memory.export(tmp_path / "out.tmx")
    again = Memory.load(tmp_path / "out.tmx")
    assert (list(again), again.src, again.tgt) == (list(memory), "en", "pt-br")
    assert tmxfile.parsefile(str(tmp_path / "out.tmx")).units[-1].target == "<schlicht> & so"


def test_a_tables_header_states_its_languages(tmp_path):
    for text in ("Export\n\nFR;en\nOuvrir;Open\n", "id,English,French\n1,Open,Ouvrir\n"):
        (tmp_path / "a.csv").write_text(text)
        memory = Memory.load(tmp_path / "a.csv")
        assert (memory.src, memory.tgt, list(memory)) == ("en", "fr", [("Open", "Ouvrir")])
