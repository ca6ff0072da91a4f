"""Recorded steps against plain ones, on the default device. Nothing here needs a download, NLTK or rapidfuzz."""

from pathlib import Path

import pytest
import torch

from inweave import Memory, kernels
from inweave.decoders.decode import decode
from inweave.decoders.examples import make_example
from inweave.decoders.sampler import Sampler
from inweave.kernels.replay import Replayer
from inweave.models.gpt2 import GPT2, Size
from inweave.models.loading import load_model
from inweave.models.placement import Placement
from inweave.retrieval.memory import Match

MODELS = Path(__file__).parents[2] / "bench/models"


@torch.no_grad()
def test_a_step_is_recorded_once_for_each_shape_and_follows_its_inputs():
    device, calls, replayer = Placement.choose().device, [], Replayer()
    weight = torch.randn(5, 8, device=device)

    def step(x):
        calls.append(len(x))
        return kernels.linear(x[:, ::2], weight, activation="relu")

    inputs = [torch.randn(rows, 16, device=device) for rows in [1, 2] * 6]
    results = [replayer(step, [x]) for x in inputs]
    torch.testing.assert_close(results, [(x[:, ::2] @ weight.T).relu() for x in inputs])
    assert len(calls) == (6 if device.type == "cuda" else 4)


class Counted:
    strength, max_length = 5.0, 24

    def __init__(self, prompt, right):
        self.tokens, self.right, self.done = list(prompt), right, False

    def next_seed(self):
        return len(self.tokens)

    def push(self, token):
        self.tokens.append(token)
        self.done = len(self.tokens) == self.max_length


def test_replayed_sampling_equals_the_reference():
    placement = Placement.choose(precision="float32")
    sampler = Sampler(GPT2.random(Size(64, 2, 2, 500, 32), placement))

    def write(*stories):
        writers = [Counted(*story) for story in stories]
        sampler.run(writers, 0.2, 0.9)
        return [writer.tokens for writer in writers]

    a, b = ([1, 2, 3], [7, 8]), ([4] * 9, [100])
    with kernels.use_backend("reference"):
        expected = write(a, b)
    assert write(a) + write(b) == write(a, b) == expected == write(b, a)[::-1]


@pytest.mark.parametrize("name", ["bundled", MODELS / "paper", MODELS / "autoregressive"])
def test_replayed_translation_equals_the_reference(name):
    model = load_model(name)
    Placement.choose(precision="float32").apply(model.network)
    match = Match("The file could not be opened.", "Die Datei konnte nicht geöffnet werden.", 0.8)
    texts = ["The file could not be saved.", "The folder could not be opened."]
    examples = [make_example(model, Memory.build([match[:2]]), text, [match]) for text in texts]
    with kernels.use_backend("reference"):
        expected = [result.tokens for result in decode(model, examples, 1, beam=2)]
    assert "Datei" in model.vocabulary.decode(expected[0])
    assert [result.tokens for result in decode(model, examples * 3, 1, beam=2)] == expected * 3
