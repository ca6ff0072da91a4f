"""The command in a new process with warm caches, beside a minimal transformers script."""

import statistics
import subprocess
import sys
import time

import pytest

LEFT, RIGHT = "Tom left his umbrella on the bus.", "He arrived at the office completely soaked."
SCRIPT = f"""
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer, model = AutoTokenizer.from_pretrained(sys.argv[1]), AutoModelForCausalLM.from_pretrained(sys.argv[1])
output = model.generate(**tokenizer({LEFT!r}, return_tensors="pt"), do_sample=True, top_p=0.9, max_new_tokens=20)
print(tokenizer.decode(output[0]))
"""
# A child's peak memory starts from its parent's, so a small process stands between.
WATCHER = """
import resource, subprocess, sys
assert subprocess.run(sys.argv[1:], capture_output=True, check=True).stdout.strip()
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def run(measure, arguments, group, name, **about):
    peaks = measure(
        lambda: int(subprocess.check_output([sys.executable, "-S", "-c", WATCHER, sys.executable, *arguments])),
        group, name, rounds=3, warmup=1, **about,
    )  # fmt: skip
    measure.note(peak_bytes=statistics.median(peaks))


@pytest.mark.parametrize("name", ["r2t", "ranked", "transformers"])
def test_first_result(measure, model_name, option, name):
    if model_name.startswith("random:") or not option("--peers"):
        pytest.skip("give --peers, and a model by name")
    group = "first result" + f", {model_name.rpartition('/')[2]}" * (model_name != option("--model")[0])
    ours = ["-m", "inweave", "infill", LEFT, RIGHT, "--method", name, "--model", model_name]
    theirs = {"versus": "r2t", "backend": "transformers", "precision": "as stored"} if name == "transformers" else {}
    run(measure, ["-c", SCRIPT, model_name] if theirs else ours, group, name, model=model_name, **theirs)


def test_help(measure):
    pytest.importorskip("typer")
    taken = []
    for _ in range(6):
        start = time.perf_counter()
        assert b"infill" in subprocess.check_output([sys.executable, "-m", "inweave", "--help"])
        taken.append(time.perf_counter() - start)
    measure.given(taken[1:], "help", "inweave")
