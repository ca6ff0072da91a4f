"""What a language model that took no part in writing makes of the middles."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import torch

from inweave.formats.stories import Story
from inweave.models.language import LanguageModel


@torch.inference_mode()
def judged(
    name: str, stories: Sequence[Story], systems: Mapping[str, Sequence[Sequence[str]]], device: str
) -> dict[str, dict[str, float]]:
    """For each system, the perplexity of its middles after the left text, and of the right text after them."""
    model = LanguageModel.load(name, device=device)
    read: dict[str, tuple[list[float], list[float]]] = {system: ([], []) for system in systems}
    for index, story in enumerate(stories):
        left, right = model.encode(story.left), model.encode_right(story.right)
        middles = [(system, model.encode_right(run[index])) for system, runs in systems.items() for run in runs]
        model.reader.begin()
        texts = [left + middle + right for _, middle in middles]
        scores = model.log_probabilities(texts, [len(text) - len(left) for text in texts])
        for (system, middle), own in zip(middles, scores, strict=True):
            read[system][0].extend(own[: len(middle)])
            read[system][1].extend(own[len(middle) :])
    keys = "middle_perplexity", "right_perplexity"
    return {
        system: {key: math.exp(-fmean(x or [0])) for key, x in zip(keys, both, strict=True)}
        for system, both in read.items()
    }
