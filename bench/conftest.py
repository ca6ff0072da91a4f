"""Options, inputs and the timing protocol that every benchmark shares."""

import statistics
from importlib import metadata
from pathlib import Path

import pytest
import torch

from inweave import Memory
from inweave.formats.parallel import read_pairs
from inweave.formats.stories import read_stories
from inweave.kernels import backend_for, use_backend
from inweave.models.placement import Placement

EXAMPLES = Path(__file__).parent.parent / "examples"
PACKAGES = "inweave torch triton numba transformers rapidfuzz bm25s ctranslate2"


def pytest_addoption(parser):
    add = parser.getgroup("inweave").addoption
    add("--data", type=Path, help="a folder with art/ and l10n/, to use in place of the examples")
    add("--full", action="store_true", help="run DELOREAN and COLD to the end, and the largest memory")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--model", action="append", help="a language model's name or folder, or random:SIZE; repeatable")
    add("--peers", action="store_true", help="add CTranslate2, and the slower runs of transformers")
    add("--breadth", action="store_true", help="time every feature at a usual size and at ten times that")
    add("--quality", action="store_true", help="score the default precision beside float32; needs --data")
    add("--llama-cpp", type=Path, help="the folder of llama.cpp's programs")
    add("--reverse-model", help="COLD's right-to-left model")
    add("--fairseq", type=Path, help="the bin folder of an environment with fairseq")


def pytest_configure(config):
    config.option.model = config.option.model or ["openai-community/gpt2"]


def pytest_generate_tests(metafunc):
    if "model_name" in metafunc.fixturenames:
        metafunc.parametrize("model_name", metafunc.config.option.model, scope="module")


def pytest_benchmark_update_machine_info(config, machine_info):
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    machine_info["versions"] = {name: installed.get(name) for name in PACKAGES.split()}
    machine_info["gpu"] = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    machine_info["cuda"] = torch.version.cuda
    machine_info["node"] = ""  # results are meant to be shared


def pytest_benchmark_update_json(output_json):
    for benchmark in output_json["benchmarks"]:
        benchmark["stats"].pop("data", None)  # thousands of single timings; their statistics stay


@pytest.fixture(scope="session")
def option(request):
    return request.config.getoption


@pytest.fixture(scope="session")
def placement(option):
    """The device, at the precision that users get by default."""
    return Placement.choose(option("--device"))


@pytest.fixture(scope="session")
def stories(option):
    return read_stories(option("--data") / "art/test.jsonl" if option("--data") else EXAMPLES / "stories.jsonl")


@pytest.fixture(scope="session")
def memory_pairs(option):
    path = option("--data") / "l10n/train.en-de.tsv" if option("--data") else EXAMPLES / "memory.en-de.tsv"
    return read_pairs([path], "en", "de")


@pytest.fixture(scope="session")
def memory(memory_pairs):
    return Memory.build(memory_pairs)


@pytest.fixture(scope="session")
def pairs(option):
    return read_pairs(
        [option("--data") / "l10n/test.en-de.tsv" if option("--data") else EXAMPLES / "test.en-de.tsv"], "en", "de"
    )


@pytest.fixture
def precision(name, placement):
    """By the last word of a benchmark's name: `reference` runs plain PyTorch, and it and `float32` are in float32."""
    with use_backend("reference" if name.endswith("reference") else None):
        yield "float32" if name.endswith(("reference", "float32")) else placement.precision


@pytest.fixture
def measure(benchmark, placement, option):
    """Time a call, with the GPU synchronized, and record what was timed.

    With `inputs`, a round is one input, so the mean is the time for one. `warmup` calls come first.
    """

    def synchronize():
        if placement.device.type == "cuda":
            torch.cuda.synchronize()

    def run(call, group, name, *, rounds=20, warmup=3, inputs=None, **about):
        benchmark.group = group
        benchmark.extra_info.update(
            implementation=name,
            device=str(placement.device),
            backend=backend_for(placement.device),
            threads=torch.get_num_threads(),
            precision=placement.precision,
            data="art and l10n" if option("--data") else "examples",
            statistic="median" if inputs is None else "mean",
        )
        benchmark.extra_info.update(about)
        arguments = [()] * rounds if inputs is None else [(item,) for item in inputs]
        for index in range(warmup):
            call(*arguments[index % len(arguments)])
        synchronize()
        results, waiting = [], iter(arguments)

        def timed(*args):
            results.append(call(*args))
            synchronize()

        def setup():
            if inputs is None:
                results.clear()
            return next(waiting), {}

        benchmark.pedantic(timed, setup=setup, rounds=len(arguments))
        return results

    def given(seconds, group, name, **about):
        """Record timings that were taken elsewhere, such as inside a peer's own program."""
        low, middle, high = statistics.quantiles(seconds, method="inclusive")
        run(lambda: None, group, name, rounds=1, warmup=0, seconds=middle, seconds_range=[low, high], **about)

    run.given = given
    run.note = benchmark.extra_info.update
    run.total = lambda: benchmark.stats.stats.total
    return run
