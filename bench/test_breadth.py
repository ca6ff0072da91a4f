"""Every feature at a usual size and at ten times that, to show that time grows no faster than the job."""

import csv
import subprocess
import sys
from itertools import cycle, islice
from xml.sax.saxutils import escape

import pytest
import torch

from bench.test_retrieval import varied
from bench.test_translate import SYSTEMS
from inweave import Infiller, Memory, R2TLogitsProcessor, Translator
from inweave.formats.document import Filling, open_document

pytestmark = pytest.mark.parametrize("scale", [1, 10])
UNITS = 5000


@pytest.fixture
def timed(measure, option, scale):
    if not option("--breadth"):
        pytest.skip("give --breadth")

    def run(group, call, rounds=1, warmup=1):
        about = {"versus": "usual"} if scale > 1 else {}
        results = measure(
            call, f"breadth: {group}", "ten times" if about else "usual", rounds=rounds, warmup=warmup, **about
        )
        assert results[0]

    return run


@pytest.fixture
def many(timed, memory_pairs, scale):
    sources = varied([source for source, _ in memory_pairs], UNITS * scale, 0)
    return [
        (f"{text} {i}", target) for i, (text, (_, target)) in enumerate(zip(sources, cycle(memory_pairs), strict=False))
    ]


def write(path, pairs):
    """In the format of its suffix, with every fifth unit of a document left to fill."""
    if path.suffix == ".tmx":
        Memory.build(pairs).export(path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("en", "de"), *pairs])
    elif path.suffix == ".po":
        quoted = (
            ['"' + x.replace("\\", "\\\\").replace('"', '\\"') + '"' for x in (a, b * bool(i % 5))]
            for i, (a, b) in enumerate(pairs)
        )
        path.write_text("".join(f"msgid {a}\nmsgstr {b}\n\n" for a, b in quoted), "utf-8")
    else:
        unit = '<trans-unit id="{}"><source>{}<x id="1"/></source><target>{}</target></trans-unit>\n'
        plain = (pair for pair in pairs if "".join(pair).isprintable())
        units = "".join(unit.format(i, escape(a), escape(b) * bool(i % 5)) for i, (a, b) in enumerate(plain))
        path.write_text(f'<xliff version="1.2"><file source-language="en"><body>{units}</body></file></xliff>', "utf-8")
    return path


@pytest.mark.parametrize("suffix", ["csv", "tmx", "xlf", "po"])
def test_building_by_command(timed, many, tmp_path, suffix):
    command = [
        sys.executable,
        "-m",
        "inweave",
        "memory",
        "build",
        write(tmp_path / f"a.{suffix}", many),
        "--output",
        tmp_path / "tm",
    ]
    timed(f"memory build from {suffix}", lambda: subprocess.check_output(command), warmup=0)


@pytest.mark.parametrize("suffix", ["xlf", "po"])
def test_filling(timed, many, tmp_path, suffix):
    path = write(tmp_path / f"a.{suffix}", many)

    def fill():
        document = open_document(path)
        return document.filled([Filling(text, "note", True) for _, text in document.open_units("de")], "de")

    timed(f"read and write {suffix}", fill, warmup=0)


@pytest.mark.parametrize("retriever", ["tfidf", "tfidf-edit", "tfidf-lcs", "tfidf-subsequence", "random"])
def test_memory_size(timed, many, pairs, retriever):
    memory = Memory.build(many)
    timed(
        f"200 searches by {retriever}", lambda: [memory.search(x, 5, retriever) for x, _ in islice(cycle(pairs), 200)]
    )


@pytest.mark.parametrize("name", ["auto", "guided", "copy", "neighbor-edit", "levenshtein", "autoregressive"])
def test_sentence_length(timed, memory, scale, name):
    translator = Translator.from_pretrained(memory, **SYSTEMS.get(name, {"method": name}))
    text = (
        ", and ".join([source.rstrip(".") for source, _ in memory.sample(200) if 30 < len(source) < 60][:scale])
        + " now"
    )
    timed(f"a sentence by {name}", lambda: translator.translate(text).text, rounds=3)


@pytest.mark.parametrize("method", ["ranked", "r2t"])
def test_left_length(timed, option, stories, scale, method):
    infiller, left = (
        Infiller.from_pretrained(option("--model")[0], method),
        " ".join(x.left for x in islice(cycle(stories), 4 * scale)),
    )
    timed(f"left text of {method}", lambda: infiller.infill(left, stories[0].right).text, rounds=3)


def test_document_length(timed, option, stories, scale):
    infiller = Infiller.from_pretrained(option("--model")[0])
    text = "".join(f"{x.left} " * 30 + f"[...] {x.right}\n\n" for x in islice(cycle(stories), scale))
    timed("gaps of a document", lambda: infiller.infill_document(text), warmup=scale == 1)


def test_processor(timed, option, stories, scale):
    model = pytest.importorskip("transformers").AutoModelForCausalLM.from_pretrained(option("--model")[0])
    scores, rights = torch.randn(scale, model.config.vocab_size), [x.right for x in islice(cycle(stories), scale)]

    def steps():
        processor = R2TLogitsProcessor(model, None, rights)
        return [processor(None, scores).shape for _ in range(20)]

    timed("rows of the logits processor", steps, rounds=3)


@pytest.mark.parametrize("job", ["translate", "eval", "train"])
def test_a_file_by_command(timed, many, tmp_path, scale, job):
    table, lines = write(tmp_path / "a.csv", many[: 100 * scale]), tmp_path / "lines.txt"
    lines.write_text("".join(f"{source} now\n" for source, _ in many[: 100 * scale]), "utf-8")
    arguments = {
        "translate": ["translate", "--input", lines, "--memory", table, "--method", "neighbor-edit"],
        "eval": ["eval", "translate", "--input", table, "--hypotheses", lines],
        "train": ["train", table, "--preset", "tiny", "--steps", str(3 * scale), "--output", tmp_path / "model"],
    }
    command = [sys.executable, "-m", "inweave", *arguments[job]]
    timed(f"the {job} command", lambda: subprocess.run(command, capture_output=True, check=True).stdout, warmup=0)
