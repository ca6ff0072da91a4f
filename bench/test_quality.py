"""What the default precision costs in quality, and what it saves in time, beside float32."""

import math
import random
import re
from itertools import chain
from statistics import fmean

import pytest
import torch

from bench.language import Models
from inweave import Memory, Translator
from inweave.formats.stories import read_stories

both = pytest.mark.parametrize("name", ["default", "float32"])


@pytest.fixture(autouse=True)
def asked(option):
    if not (option("--quality") and option("--data")):
        pytest.skip("give --quality and --data")


@both
@torch.inference_mode()
def test_perplexity(measure, option, placement, model_name, name, precision):
    """On every sixth story of ART dev, with and without what the first position predicts."""
    load = Models(model_name, placement.device, model_name == option("--model")[0])
    model, stories = load(precision), read_stories(option("--data") / "art/dev.jsonl")[::6]
    texts = [model.encode(f"{story.left} {story.references[0]} {story.right}") for story in stories]
    read = lambda: model.log_probabilities(texts, [len(text) - 1 for text in texts])  # noqa: E731
    (scores,) = measure(read, f"perplexity{load.suffix}", name, rounds=1, warmup=0, precision=precision, **load.about)
    whole, later = (math.exp(-fmean(chain(*(row[first:] for row in scores)))) for first in (0, 1))
    assert later > 1
    measure.note(perplexity=whole, perplexity_after_the_first=later)


@both
@pytest.mark.parametrize("method", ["neighbor-edit", "guided"])
def test_bleu(measure, placement, memory, pairs, method, name, precision):
    translator = Translator.from_pretrained(memory, method=method, device=str(placement.device), precision=precision)
    sources, references = zip(*pairs, strict=True)
    translate = lambda: [result.text for result in translator.translate_many(sources)]  # noqa: E731
    (texts,) = measure(translate, f"BLEU of {method}", name, rounds=1, warmup=0, precision=precision)
    score = pytest.importorskip("sacrebleu").corpus_bleu(texts, [references]).score
    assert score > 40
    measure.note(test_bleu=score)


def test_changed_numbers(measure, placement, pairs):
    """Each stored source that has a number, with another in its place."""
    rng, cases = random.Random(0), []
    for source, _ in pairs:
        if numbers := list(re.finditer(r"(?<![\w%$.])\d+\b", source)):
            old, new = rng.choice(numbers), str(rng.randrange(3000, 9000))
            cases.append((source[: old.start()] + new + source[old.end() :], new))
    translator = Translator.from_pretrained(Memory.build(pairs), method="neighbor-edit", device=str(placement.device))
    translate = lambda: list(translator.translate_many(source for source, _ in cases))  # noqa: E731
    (results,) = measure(translate, "changed numbers", "neighbor-edit", rounds=1, warmup=0, sentences=len(cases))
    carried = sum(new in result.text for result, (_, new) in zip(results, cases, strict=True))
    assert carried >= 0.95 * len(cases)
    measure.note(carried=carried)
