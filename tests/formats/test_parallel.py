import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inweave import InweaveError
from inweave.formats.parallel import read_pairs

PAIRS = [("Open it, please.", "Bitte öffnen."), ('Say "hi"', 'Sag "hallo"')]
CLEAN = 'Open it, please.\tBitte öffnen.\nSay "hi"\tSag "hallo"\n'


def read(folder, text, name="pairs.tsv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_pairs([folder / name], "en", "de")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        "\n" + CLEAN.replace("\n", "\n\t\n\n"),
        CLEAN.replace("\n", "\t\t\n").replace("\tB", " \t B"),
        "Export of May\n\nEN-us\tde_DE\n" + CLEAN,
        "Source\tTarget\n" + CLEAN,
        'id\tDeutsch\tEnglish (UK)\n1\tBitte öffnen.\tOpen it, please.\n2\tSag "hallo"\tSay "hi"\n',
        'Open it, please.\tBitte öffnen.\n"Say ""hi"""\t"Sag ""hallo"""\n',
        '"Open it, please.",Bitte öffnen.\n"Say ""hi""","Sag ""hallo"""\n',
        'sep=;\nen;de\nOpen it, please.;Bitte öffnen.\n"Say ""hi""";"Sag ""hallo"""\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, text, "pairs.txt") == PAIRS


def test_unquoted_tsv_keeps_its_quotes(tmp_path):
    assert read(tmp_path, '"%s" failed\t"%s"\n"open\tclose"\n') == [('"%s" failed', '"%s"'), ('"open', 'close"')]


cells = st.text('ab ,;"\t\nü', min_size=1, max_size=8).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t"), st.booleans())
def test_what_the_csv_module_writes_reads_back(tmp_path, pairs, separator, quote_all):
    with (tmp_path / "pairs.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL).writerows(
            [("en", "de"), *pairs]
        )
    assert read_pairs([tmp_path / "pairs.csv"], "en", "de") == pairs


def test_line_aligned_files_in_any_order(tmp_path):
    source, target = tmp_path / "text.en", tmp_path / "text.de"
    source.write_text("one\n\nthree\n")
    target.write_text("eins\nzwei\ndrei\n\n")
    for paths in ([source, target], [target, source], [source]):
        assert read_pairs(paths, "en", "de") == [("one", "eins"), ("", "zwei"), ("three", "drei")]
    target.write_text("eins\n")
    with pytest.raises(InweaveError, match="has 3 lines but .* has 1"):
        read_pairs([source], "en", "de")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "no tab here\n", "line 3: 1 column "),
        (CLEAN + "a\tb\tc\n", "line 3: 3 columns"),
        ("en\tfr\n" + CLEAN, "line 1: the columns are en, fr"),
        (b"a\tb\nc\t\xf6\n", "line 2: not UTF-8"),
        ('en,de\na,b\n"c,d\n', "line 3: a quoted cell is broken"),
        ("a\t" + "b" * 200_000, "line 1: longer than"),
    ],
)
def test_faults_name_the_line(tmp_path, text, message):
    with pytest.raises(InweaveError, match=f"pairs.tsv, {message}"):
        read(tmp_path, text)


def test_the_public_corpora(data):
    path = data / "l10n/train.en-fr.tsv"
    lines = path.read_text().removesuffix("\n").split("\n")
    assert read_pairs([path], "en", "fr") == [tuple(cell.strip() for cell in line.split("\t")) for line in lines]
    assert len(read_pairs([data / "eu-law/2019.en"], "en", "de")) == 2678
