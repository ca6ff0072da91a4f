import json
import re

import pytest
import torch
from transformers import AutoTokenizer, GPT2LMHeadModel

from inweave import Infiller, InweaveError
from inweave.decoders import exemplars
from inweave.decoders.infiller import default_model
from inweave.decoders.overlap import overlap, repetition
from inweave.formats.stories import read_stories

PROSE = [
    ("The enzyme was purified from yeast extract.", "Activity was then measured at 37 degrees."),
    ("Insert the battery into the compartment.", "Press the power button to start the camera."),
    ("The council met on Tuesday. Members argued for hours. No plan had a majority.", "The vote was postponed."),
]


@pytest.fixture(scope="module")
def infiller(gpt2):
    return Infiller.from_pretrained(gpt2)


@pytest.fixture(scope="module")
def stories(examples):
    return [story[:2] for story in read_stories(examples / "stories.jsonl")]


def test_middles_are_whole_sentences_that_make_the_right_one_likelier(gpt2, infiller, stories):
    judge, tokenizer = GPT2LMHeadModel.from_pretrained(gpt2), AutoTokenizer.from_pretrained(gpt2)

    @torch.no_grad()
    def loss(x):
        before, right = tokenizer.encode(f"{x.left} {x.text}"), tokenizer.encode(" " + x.right)
        return judge(torch.tensor([before + right]), labels=torch.tensor([[-100] * len(before) + right])).loss

    results = list(infiller.infill_many(stories))
    assert sum(map(loss, results)) < sum(map(loss, Infiller(infiller.model, "r2t").infill_many(stories)))
    for x in results:
        assert re.fullmatch(r"[A-Z].{12,}[.!?]", x.text) and not x.flags
        assert overlap(x.text, x.left, x.right) <= 25 and repetition(x.text) == 0


def test_batches_and_reuse_change_nothing(infiller, stories):
    batch = [stories[0], PROSE[2], stories[0], stories[1]]
    assert list(infiller.infill_many(batch, 3)) == [infiller.infill(*story) for story in batch]


def test_candidates_are_distinct_and_in_order(infiller, stories):
    result = infiller.infill(*stories[0], candidates=4, sentences=2)
    texts, scores = zip(*result.candidates, strict=True)
    assert len(set(texts)) == 4 and texts[0] == result.text and list(scores) == sorted(scores, reverse=True)
    with pytest.raises(InweaveError, match="only the ranked method"):
        Infiller(infiller.model, "r2t").infill(*stories[0], candidates=2)


@pytest.mark.parametrize("method", ["ranked", "r2t"], ids=["smollm2", "gpt2"])
def test_the_example_stories_stay_out_of_other_prose(downloaded, method):
    infiller = Infiller.from_pretrained(downloaded(default_model(method)))
    for result in infiller.infill_many(PROSE, candidates=4):
        for text, _ in result.candidates:
            assert not re.search(r"\b(Sara|Ben|Amy|Joe|Lily|dog|pizza)\b", text)
            assert overlap(text, exemplars.told(exemplars.STORIES), "") <= 50


def test_the_users_examples_set_the_style(gpt2):
    cheerful = [(left, f"Luckily, {middle}", right) for left, middle, right in exemplars.STORIES]
    assert (
        Infiller.from_pretrained(gpt2, examples=cheerful)
        .infill("Tom lost his keys.", "He got in.")
        .text.startswith("Luckily, ")
    )
    with pytest.raises(InweaveError, match="examples are too long"):
        Infiller.from_pretrained(gpt2, examples=cheerful * 9)


def test_japanese_ends_at_its_own_period(infiller):
    text = infiller.infill("今日は雨が降っていた。", "家に帰ると服が濡れていた。", sentences=2).text
    assert text.count("。") == 2 and text.endswith("。") and "。 " not in text


def test_a_loaded_model_writes_what_our_kernels_do(tiny_gpt2):
    story, options = ("Tom left.", "He was soaked."), {"tries": 1, "precision": "float32"}
    for method in ("ranked", "r2t"):
        ours = Infiller.from_pretrained(tiny_gpt2, method, **options).infill(*story)
        assert (
            Infiller.from_pretrained(GPT2LMHeadModel.from_pretrained(tiny_gpt2), method, **options).infill(*story)
            == ours
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_document_keeps_every_other_byte(cli, gpt2, tmp_path, encoding):
    parts = [
        "# Café\r\n\r\nThe pump stopped at noon.  ",
        " It ran again by evening.\r\nIt should be ",
        " every week. [...](a)",
    ]
    (tmp_path / "draft.txt").write_bytes("[...]".join(parts).encode(encoding))
    status, output, _ = cli(
        "infill", "--input", tmp_path / "draft.txt", "--output", tmp_path / "out.txt", "--json", "--model", gpt2
    )
    sentence, phrase = (json.loads(line)["text"] for line in output.splitlines())
    assert status == 0 and sentence[-1] in ".!?" and phrase[-1] not in ".!?"
    assert (tmp_path / "out.txt").read_bytes() == (parts[0] + sentence + parts[1] + phrase + parts[2]).encode(encoding)


def test_a_long_document_is_read_near_each_gap(tiny_gpt2):
    text = "[...] Tom left his umbrella. " + "He was soaked. " * 2000
    filled = Infiller.from_pretrained(tiny_gpt2, tries=1).infill_document(text + "[...]")
    assert text[5:] in filled and "[...]" not in filled


def test_an_interrupted_file_continues(cli, tiny_gpt2, examples, tmp_path, monkeypatch):
    command = (
        "infill",
        "--input",
        examples / "stories.jsonl",
        "--model",
        tiny_gpt2,
        "--method",
        "r2t",
        "--batch-size",
        2,
    )
    expected, fill, calls = cli(*command)[1], Infiller._fill, []

    def failing(self, stories, options):
        calls.append(len(stories))
        if len(calls) == 3:
            raise OSError("power cut")
        return fill(self, stories, options)

    monkeypatch.setattr(Infiller, "_fill", failing)
    assert cli(*command, "--output", tmp_path / "out")[0] == 2 and not (tmp_path / "out").exists()
    assert "continuing after 4" in cli(*command, "--output", tmp_path / "out")[2]
    assert (tmp_path / "out").read_text() == expected and len(calls) == 5 and len(list(tmp_path.iterdir())) == 1
