"""Recorded steps against plain ones, on the default device. Nothing here needs a download, NLTK or rapidfuzz."""

from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, models

from inweave import Memory, kernels
from inweave.decoders.decode import decode
from inweave.decoders.examples import make_example
from inweave.decoders.sampler import shifts_toward, write
from inweave.kernels.replay import Replayer
from inweave.models.blocks import Cache, Linear, Shape
from inweave.models.causal import CausalLM, gpt2_size
from inweave.models.language import LanguageModel
from inweave.models.loading import load_model
from inweave.models.placement import Placement
from inweave.models.stack import Context, Stack, rounded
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
    results = [replayer(step, device, [x]).clone() for x in inputs]
    torch.testing.assert_close(results, [(x[:, ::2] @ weight.T).relu() for x in inputs])
    assert len(calls) == (6 if device.type == "cuda" else 2)


class Counted:
    def __init__(self, prompt, shift):
        self.tokens, self.steering, self.done = list(prompt), (shift, 5.0), False

    def next_seed(self):
        return len(self.tokens)

    def push(self, token):
        self.tokens.append(token)
        self.done = len(self.tokens) == 24


def test_replayed_sampling_equals_the_reference(sizes):
    placement = Placement.choose(precision="float32")
    network = CausalLM.random(gpt2_size(64, 2, 2, 500, 32), placement)
    model = LanguageModel(network, Tokenizer(models.WordLevel({"a": 0}, "a")))

    def run(*stories):
        shifts = shifts_toward(model.directions, [right for _, right in stories])
        writers = [Counted(left, shift) for (left, _), shift in zip(stories, shifts, strict=True)]
        model.reader.begin()
        write(model, writers, 0.2, 0.9)
        return [writer.tokens for writer in writers]

    a, b = ([1, 2, 3], [7, 8]), ([4] * 9, [100])
    with kernels.use_backend("reference"):
        expected = run(a, b)
    assert run(a) + run(b) == run(a, b) == expected == run(b, a)[::-1]


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5"])
@torch.no_grad()
def test_a_step_has_static_shapes_and_never_waits_for_the_host(family, monkeypatch, request):
    """Tensors on the meta device have no values: reading one, or a shape that depends on one, raises.

    The step runs through the Triton back end's own Python, as a graph capture would, with the launches noted.
    """
    jit, launches = pytest.importorskip("triton.runtime.jit"), []
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(jit.KernelInterface, "__getitem__", lambda _, grid: lambda *a, **k: launches.append(grid))
    extras = {} if family == "gpt2" else {"rms": True, "gated": True, "group": 2 if family == "llama" else 1}
    torch.set_default_dtype(torch.float16)
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    with torch.device("meta"), kernels.use_backend("triton"):
        stack, head = Stack(Shape(64, 128, 4, "silu", **extras), 2, cross=family == "t5").eval(), Linear(64, 500)
        stack.turns = torch.empty(32, 16) if family == "llama" else None
        stack.distances = torch.empty(4, 9) if family == "t5" else None
        ids, entries = torch.empty(3, 1, dtype=torch.long), torch.empty(2, 3, 32, 2 * stack.shape.keys)
        context = Context(entries, ids, ids[:, 0]) if family == "t5" else None
        cache = Cache(entries, ids, ids[:, 0], None if context else ids.expand(3, 32))
        states = stack(kernels.embed(ids, head.weight, ids, None, 1.0), ids, context, cache)
        chosen = kernels.sample(head(states[:, 0]), ids[:, 0], 1.0, 0.9, torch.empty(3, 500), torch.empty(3))
    assert chosen.shape == (3,) and len(launches) >= 16
    assert all(isinstance(size, int) for grid in launches for size in grid)


@pytest.fixture(params=["as it is", "a GPU's sizes"])
def sizes(request, monkeypatch):
    if request.param != "as it is":
        monkeypatch.setattr("inweave.models.stack.rounded", lambda tokens, _: rounded(tokens, torch.device("cuda")))


@pytest.mark.parametrize("name", ["bundled", MODELS / "paper", MODELS / "autoregressive"])
def test_replayed_translation_equals_the_reference(name, sizes):
    model = load_model(name)
    Placement.choose(precision="float32").apply(model.network)
    match = Match("The file could not be opened.", "Die Datei konnte nicht geöffnet werden.", 0.8)
    texts = ["The file could not be saved.", "The folder could not be opened."]
    examples = [make_example(model, Memory.build([match[:2]]), text, [match]) for text in texts]
    with kernels.use_backend("reference"):
        expected = [result.tokens for result in decode(model, examples, 1, beam=2)]
    assert "Datei" in model.vocabulary.decode(expected[0])
    assert [result.tokens for result in decode(model, examples * 3, 1, beam=2)] == expected * 3


@pytest.mark.parametrize("name", ["bundled", MODELS / "paper", MODELS / "autoregressive"])
def test_half_precision_translates_a_close_match(name):
    """On a GPU by its kernels, and otherwise by the references."""
    model, device = load_model(name), Placement.choose().device
    Placement(device, "float16").apply(model.network)
    match = Match("The file could not be opened.", "Die Datei konnte nicht geöffnet werden.", 0.8)
    example = make_example(model, Memory.build([match[:2]]), "The file could not be saved.", [match])
    with kernels.use_backend(None if device.type == "cuda" else "reference"):
        texts = {model.vocabulary.decode(result.tokens) for result in decode(model, [example] * 5, 2)}
    assert texts == {"Die Datei konnte nicht gespeichert werden."}
