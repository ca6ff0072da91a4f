"""R2T beside left-only decoding, transformers, DELOREAN and COLD, at batch size 1."""

import functools
import statistics
import time

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from inweave import Infiller, InweaveError
from inweave.decoders.cold import UPDATES, Cold
from inweave.decoders.delorean import PASSES, Delorean
from inweave.decoders.tigs import QUIET_SWEEPS, Tigs
from inweave.models.gpt2 import GPT2, SIZES
from inweave.models.placement import Placement

PROMPT, RIGHT, NEW = list(range(1000, 1012)), [*range(2000, 2011), 13], 20
TIMED_ITERATIONS = {"delorean": 2, "cold": 5, "tigs": 2}  # without --full
STORIES = 16


class Fixed:
    """A writer of exactly NEW tokens, with no sentence rule."""

    strength, max_length = 7.0, len(PROMPT) + NEW

    def __init__(self, right):
        self.tokens, self.right, self.done = list(PROMPT), right, False

    def next_seed(self):
        return len(self.tokens)

    def push(self, token):
        self.tokens.append(token)
        self.done = len(self.tokens) == self.max_length


class Models:
    """Loads what --model names. Only the latest stays in memory."""

    def __init__(self, option, placement):
        self.name, self._option, self._placement = option("--model"), option, placement
        self.size = SIZES[self.name.removeprefix("random:")] if self.name.startswith("random:") else None
        self.about = {"model": self.name, "weights": "random" if self.size else "trained"}
        self._cached = functools.lru_cache(1)(self._load)

    def __call__(self, method, precision):
        return self._cached(method, precision)

    def _load(self, method, precision):
        device = str(self._placement.device)
        if self.size is None:
            try:
                return Infiller.from_pretrained(self.name, method, device, precision, self._option("--reverse-model"))
            except InweaveError as error:
                pytest.skip(f"{error}; --model random:gpt2 needs no download")
        self._cached.cache_clear()
        tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(self.size.vocabulary)}, "w0"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        network = GPT2.random(self.size, Placement.choose(device, precision))
        baselines = {"delorean": Delorean(network, tokenizer, lambda *story: 0.0), "cold": Cold(network, tokenizer)}
        baselines["tigs"] = Tigs(network, tokenizer)
        return Infiller(network, tokenizer, method, baseline=baselines.get(method))


@pytest.fixture(scope="module")
def load(option, placement):
    return Models(option, placement)


def fixed(infiller, right, temperature=1.0):
    writer = Fixed(right)
    infiller.sampler.run([writer], temperature, 0.9)
    return writer.tokens[len(PROMPT) :]


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def weight_bytes(model, precision):
    """What NEW steps have to read."""
    size = model.size
    return (
        NEW
        * size.width
        * (12 * size.layers * size.width + size.vocabulary)
        * {"int8": 1, "float32": 4}.get(precision, 2)
    )


@pytest.mark.parametrize("name", ["r2t", "left-only", "r2t reference", "r2t float32"])
def test_twenty_tokens(measure, load, name, precision):
    infiller, right = load("r2t", precision), [] if name == "left-only" else RIGHT
    tokens = fixed(infiller, right)
    assert len(tokens) == NEW and tokens == fixed(infiller, right) != fixed(infiller, [] if right else RIGHT)
    rounds = 15 if timed(lambda: fixed(infiller, right)) < 0.5 else 5
    about = {"precision": precision, "tokens": NEW, "prompt_tokens": len(PROMPT), **load.about}
    about["bytes"] = weight_bytes(infiller.model, precision)
    measure(lambda: fixed(infiller, right), "infill 20 tokens", name, rounds=rounds, warmup=1, **about)
    if name in ("r2t", "r2t reference"):  # a difference this small is lost between two separate benchmarks
        pairs = [
            (timed(lambda: fixed(infiller, RIGHT)), timed(lambda: fixed(infiller, [])))
            for _ in range(3 * rounds if rounds > 5 else 9)
        ]
        low, middle, high = statistics.quantiles(guided / plain for guided, plain in pairs)
        measure.note(to_left_only=[middle, low, high])


def test_twenty_tokens_by_transformers(measure, load, placement):
    """`generate` with a key-value cache, and a processor that computes the shift once for the story."""
    transformers = pytest.importorskip("transformers")
    if load.size:
        config = transformers.GPT2Config(n_embd=load.size.width, n_layer=load.size.layers, n_head=load.size.heads)
        model, expected = transformers.GPT2LMHeadModel(config), None
    else:
        expected = fixed(load("r2t", "float32"), RIGHT, temperature=0.0)
        model = transformers.GPT2LMHeadModel.from_pretrained(load.name, dtype=torch.float32)
    model.to(placement.device).eval().generation_config.eos_token_id = None
    units = torch.nn.functional.normalize(model.get_input_embeddings().weight.detach())
    prompt = torch.tensor([PROMPT], device=placement.device)

    @torch.inference_mode()
    def generate(**sampling):
        shift = (units @ units[RIGHT].T).amax(1).clamp(min=0)
        processors = [lambda _, scores: scores.log_softmax(1) + 7 * shift]
        output = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=NEW, logits_processor=processors,
            pad_token_id=0, **sampling,
        )  # fmt: skip
        return output[0, len(PROMPT) :].tolist()

    greedy = generate(do_sample=False)
    assert len(greedy) == NEW and expected in (None, greedy)
    about = {
        "precision": "float32",
        "backend": "transformers",
        "tokens": NEW,
        "prompt_tokens": len(PROMPT),
        **load.about,
    }
    measure(
        lambda: generate(do_sample=True, top_p=0.9, top_k=0),
        "infill 20 tokens",
        "transformers",
        rounds=7,
        warmup=1,
        **about,
    )


@pytest.mark.parametrize("name", ["r2t reference", "r2t", "left-only", "k2t"])
def test_a_story(measure, load, stories, name, precision):
    """Text in, text out, with the sentence rule and its retries. Random weights write one full window."""
    if name == "k2t" and load.size:
        pytest.skip("its length depends on the text, so it needs trained weights")
    infiller, about = load(name.split()[0], precision), {"precision": precision, **load.about}
    if load.size:
        right = [] if name == "left-only" else RIGHT
        assert len(fixed(infiller, right)) == NEW
        measure(lambda: fixed(infiller, right), "infill a story", name, rounds=3, warmup=1, tokens=NEW, **about)
        return
    inputs = [(stories[i % len(stories)], i // len(stories)) for i in range(STORIES)]

    def fill(item):
        return infiller.infill(item[0].left, item[0].right, seed=item[1])

    assert fill(inputs[0]).text and fill(inputs[0]) == fill(inputs[0])
    results = measure(fill, "infill a story", name, inputs=inputs, **about)
    measure.note(tokens=statistics.fmean(x.steps for x in results), flagged=sum(bool(x.flags) for x in results))


@pytest.mark.parametrize("method", ["tigs", "delorean", "cold"])
def test_a_story_by_gradients(measure, load, option, stories, method):
    infiller, iterations, ticks = load(method, "float32"), None if option("--full") else TIMED_ITERATIONS[method], []

    def tick():
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        ticks.append(time.perf_counter())

    def fill(iterations):
        ticks[:] = [time.perf_counter()]
        result = infiller.infill(stories[0].left, stories[0].right, iterations=iterations)
        tick()
        return result

    infiller.on_iteration = tick
    assert fill(1).tokens  # which is also the warm-up
    (result,) = measure(lambda: fill(iterations), "infill a story", method, rounds=1, warmup=0, **load.about)
    # TIGS runs until nothing changes, so its total is extrapolated to the fewest visits that it can make.
    fewest = {"delorean": PASSES, "cold": UPDATES, "tigs": QUIET_SWEEPS * len(result.tokens)}[method]
    # Start-up and ranking count once. The iterations that did not run count as the median of those that did.
    each = [later - earlier for earlier, later in zip(ticks[1:-2], ticks[2:-1], strict=True)]
    left = max(fewest - result.steps, 0) if iterations else 0
    total, low, high = (ticks[-1] - ticks[0] + left * pick(each) for pick in (statistics.median, min, max))
    measure.note(
        seconds=total, seconds_range=[low, high], extrapolated=left > 0, iterations=result.steps,
        published_iterations=result.steps + left, tokens=len(result.tokens), flags=result.flags, precision="float32",
        backend="reference",
    )  # fmt: skip
