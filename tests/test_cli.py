import json
import subprocess
import sys

import pytest

from inweave import Infiller, Translator

SENTENCE = "The folder could not be opened."


@pytest.fixture
def memory(examples):
    return examples / "memory.en-de.tsv"


def records(output):
    return [json.loads(line) for line in output.splitlines()]


def test_help_imports_nothing_heavy():
    check = "import sys, inweave.cli; assert not {'torch', 'numba', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_infill_routes_agree(cli, tiny_gpt2, tmp_path):
    options = (
        "--model",
        tiny_gpt2,
        "--method",
        "r2t",
        "--seed",
        3,
        "--sentences",
        2,
        "--lambda",
        "1,4",
        "--tries",
        2,
        "--json",
    )
    expected = Infiller.from_pretrained(tiny_gpt2, "r2t").infill(
        "Tom left.", "He came.", seed=3, sentences=2, strength=(1, 4), tries=2
    )
    record = {"left": "Tom left.", "right": "He came.", "text": expected.text, "flags": expected.flags}
    table = "left,right\nOther.,Story.\nTom left.,He came.\n"
    (tmp_path / "in.csv").write_text(table)
    assert records(cli("infill", "Tom left.", "He came.", *options)[1]) == [record]
    assert records(cli("infill", "--input", "-", *options, stdin=table)[1])[1] == record
    assert cli("infill", "--input", tmp_path / "in.csv", "--output", tmp_path / "out", *options)[:2] == (0, "")
    assert records((tmp_path / "out").read_text())[1] == record


def test_translate_routes_agree_and_blank_lines_stay(cli, memory, tmp_path):
    expected, text = Translator.from_pretrained(memory).translate(SENTENCE), f"\n{SENTENCE}\r\n\nOpen it\n"
    (tmp_path / "in").write_text(text)
    (record,) = records(cli("translate", SENTENCE, "--memory", memory, "--json")[1])
    assert record == {
        "source": SENTENCE,
        "text": expected.text,
        "neighbor": expected.neighbor._asdict(),
        "iterations": expected.iterations,
        "flags": [],
        "kind": "edited",
    }
    _, output, messages = cli("translate", "--input", "-", "--memory", memory, stdin=text)
    assert output.split("\n")[:3] == ["", expected.text, ""] and "standard input, line 4: flagged" in messages
    cli("translate", "--input", tmp_path / "in", "--output", tmp_path / "out", "--memory", memory)
    assert (tmp_path / "out").read_text() == output


def test_the_trace_marks_edits_and_colors_them_on_a_terminal(cli, memory, monkeypatch):
    arguments = "translate", "The file could not be saved.", "--memory", memory, "--trace"
    assert "[-geöffnet-] {+gespeichert+}" in cli(*arguments)[2]
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[1;32m{+gespeichert+}" in cli(*arguments)[2]


def test_memory_commands(cli, memory, tmp_path):
    (tmp_path / "more.csv").write_text('en;de\nRing [red] twice;"Kling\x1b[2J\nklang"\nEmpty;\n')
    assert cli("memory", "build", memory, memory, "--src", "en", "--tgt", "de", "--output", tmp_path / "tm")[0] == 0
    assert cli("memory", "add", tmp_path / "tm", tmp_path / "more.csv")[0] == 0
    assert records(cli("memory", "info", tmp_path / "tm", "--json")[1]) == [
        {"pairs": 31, "skipped": 31, "src": "en", "tgt": "de"}
    ]
    found = records(cli("memory", "search", tmp_path / "tm", SENTENCE, "-k", 2, "--json")[1])
    assert [list(match) for match in found] == [["source", "target", "score"]] * 2
    assert (
        cli("memory", "search", tmp_path / "tm", "ring [red] twice")[1]
        == "1.000\tRing [red] twice\tKling\\x1b[2J\\nklang\n"
    )


def test_scores_equal_the_published_ones(cli, data):
    folder = data / "jrc-acquis"
    for name, bleu in (("neighbor", 38.89), ("selfmem", 60.11)):
        output = cli(
            "eval",
            "translate",
            "--input",
            folder / "gu-test.en",
            "--hypotheses",
            folder / f"gu-test.{name}.de",
            "--json",
        )[1]
        assert round(json.loads(output)["bleu"], 2) == bleu and "tok:13a" in json.loads(output)["signature"]


def test_eval_puts_the_copied_match_beside_the_system(cli, memory, examples):
    arguments = "eval", "translate", "--input", examples / "test.en-de.tsv", "--memory", memory
    record, copied = (json.loads(cli(*arguments, "--json", "--method", method)[1]) for method in ("auto", "copy"))
    assert record["bleu"] > record["copy"]["bleu"] == copied["bleu"]
    assert sum(band["sentences"] for band in record["bands"].values()) == 12
    assert f"{record['chrf']:.2f}" in cli(*arguments)[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("infill '' b", "the left text is empty"),
        ("infill a", "either LEFT and RIGHT"),
        ("infill a b --model {tmp}/no/model", "cannot load the model"),
        ("infill a b --model {tmp}", "has no config.json"),
        ("infill a b --method beam", "unknown method"),
        ("infill a b --lambda x", "--lambda takes"),
        ("infill a b --seed x", "Invalid value for '--seed'"),
        ("infill a b --colour", "No such option"),
        ("infill --input {tmp}/absent.csv", "absent.csv: No such file"),
        (
            "infill --input {tmp}/long.csv --model {gpt2} --output {tmp}/kept",
            "long.csv, line 3: the left text is too long",
        ),
        ("translate '' --memory {memory}", "the text is empty"),
        ("translate a", "memory is needed"),
        ("translate a --memory {tmp}/absent", "absent: no such memory"),
        ("translate a --memory {memory} --device cuda:99", "not available"),
        ("translate --input {tmp}/long.csv --memory {memory} --output {tmp}/kept", "long.csv, line 3: the text has"),
        ("translate --input {tmp}/kept --memory {memory} --output {tmp}/kept", "is the input"),
        ("translate a --memory {memory} --output {tmp}/no/folder", "no/folder: No such file"),
        ("translate --input {tmp}/app.tmx --memory {memory}", ".tmx files are not read here"),
        ("translate a --memory {tmp}/kept --output {tmp}/kept", "is the input"),
        ("infill --input {tmp}/kept", "nor is there a [...] to fill"),
        ("memory info {tmp}", "not a memory"),
        ("memory build {tmp}/kept --output {tmp}/tm", "kept, line 1: 1 column"),
        ("eval translate --input {memory} --hypotheses {tmp}/kept", "has 1 lines, but"),
        ("train {memory} --output {tmp} --recipe best", "unknown recipe"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(cli, tmp_path, tiny_gpt2, memory, command, message):
    (tmp_path / "long.csv").write_text(f"left,right\na,b\n{'word ' * 2000},b\n")
    (tmp_path / "kept").write_text("earlier\n")
    words = [word.strip("'").format(tmp=tmp_path, gpt2=tiny_gpt2, memory=memory) for word in command.split()]
    status, output, messages = cli(*words)
    assert (status, output, messages.count("\n")) == (2, "", 1) and message in messages
    assert (tmp_path / "kept").read_text() == "earlier\n"
