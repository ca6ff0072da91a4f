"""A story from text to text at batch size 1: R2T beside the ranked method and the baselines."""

import statistics
import time

import pytest
import torch

from bench.language import NEW, Models, fixed
from inweave import Infiller
from inweave.decoders.cold import UPDATES, Cold
from inweave.decoders.delorean import PASSES, Delorean
from inweave.decoders.k2t import K2T
from inweave.decoders.tigs import QUIET_SWEEPS, Tigs

TIMED_ITERATIONS = {"delorean": 2, "cold": 5, "tigs": 2}  # without --full
STORIES = 24


@pytest.fixture(scope="module")
def load(option, placement):
    return Models(option("--model")[0], placement.device, first=True)


@pytest.mark.parametrize("name", ["r2t reference", "r2t", "ranked", "left-only", "k2t"])
def test_a_story(measure, load, stories, name, precision):
    """With the sentence rule and its retries. Random weights write one full window."""
    if name in ("k2t", "ranked") and load.size:
        pytest.skip("its length depends on the text, so it needs trained weights")
    model, about = load(precision), {"precision": precision, **load.about}
    if load.size:
        guided = name != "left-only"
        assert len(fixed(model, guided)[0]) == NEW
        measure(lambda: fixed(model, guided), "infill a story", name, rounds=3, warmup=1, tokens=NEW, **about)
        return
    infiller = Infiller(model, name.split()[0], baseline=K2T(model) if name == "k2t" else None)
    about |= {"versus": "r2t"} if name == "ranked" else {}
    inputs = [(stories[i % len(stories)], i // len(stories)) for i in range(STORIES // (1 + 3 * (name == "k2t")))]

    def fill(item):
        return infiller.infill(item[0].left, item[0].right, seed=item[1])

    assert fill(inputs[0]).text and fill(inputs[0]) == fill(inputs[0])
    results = measure(fill, "infill a story", name, inputs=inputs, **about)
    measure.note(tokens=statistics.fmean(x.steps for x in results), flagged=sum(bool(x.flags) for x in results))


@pytest.mark.parametrize("method", ["tigs", "delorean", "cold"])
def test_a_story_by_gradients(measure, load, option, stories, method):
    iterations, ticks = None if option("--full") else TIMED_ITERATIONS[method], []
    if load.size:
        makers = {"delorean": lambda model: Delorean(model, lambda *story: 0.0), "cold": Cold, "tigs": Tigs}
        infiller = Infiller(load("float32"), method, baseline=makers[method](load("float32")))
    else:
        device = str(load("float32").reader.embedding.device)
        infiller = Infiller.from_pretrained(load.name, method, device, reverse_model=option("--reverse-model"))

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


@pytest.mark.parametrize("name", ["r2t", "ranked"])
def test_a_story_by_another_model(measure, model_name, option, placement, stories, name):
    load = Models(model_name, placement.device, model_name == option("--model")[0])
    if load.size or not load.suffix:
        pytest.skip("for each further --model that is given by name")
    infiller, inputs = Infiller(load(placement.precision), name), stories[: STORIES // 2]
    about = load.about | ({"versus": "r2t"} if name == "ranked" else {})
    assert infiller.infill(*inputs[0][:2]).text
    measure(
        lambda story: infiller.infill(*story[:2]),
        f"infill a story{load.suffix}",
        name,
        inputs=inputs,
        warmup=1,
        **about,
    )
