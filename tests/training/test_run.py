import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from inweave import InweaveError, Memory, Translator
from inweave.models.checkpoint import TranslationModel
from inweave.training.data import prepare
from inweave.training.run import new_model, train
from inweave.training.settings import PRESETS, Settings

OPTIONS = {"device": "cpu", "precision": "float32"}


def tiny(**changes):
    return Settings.preset("tiny", **{"vocabulary": 400, "batch_tokens": 400} | changes)


@pytest.mark.parametrize("recipe", ["improved", "paper", "levenshtein", "autoregressive"])
def test_one_command_gives_a_model_that_translates(cli, toy, tmp_path, recipe):
    steps = {"improved": 100, "paper": 600}.get(recipe, 300)
    status, output, messages = cli(
        "train", toy, "--src", "fi", "--tgt", "et", "--output", tmp_path, "--recipe", recipe, "--preset", "tiny",
        "--vocabulary", 400, "--batch-tokens", 400, "--steps", steps, "--json",
    )  # fmt: skip
    assert status == 0 and json.loads(output)["bleu"] > 70 and f"step {steps}" in messages
    card = (tmp_path / "README.md").read_text()
    assert f"fi to et, {recipe} recipe" in card and "inweave train pairs.tsv" in card
    ends = [[text.split(" ", 1)[1] for text in pair] for pair in Memory.load(toy)][:40]
    translator = Translator.from_pretrained(toy, **{"model" if recipe == "autoregressive" else "editor": tmp_path})
    results = translator.translate_many(f"sudi {source}" for source, _ in ends)
    # Which sentences so brief a run gets wholly right depends on the CPU's rounding.
    assert sum(x.text == f"disun {target}" for x, (_, target) in zip(results, ends, strict=True)) >= 10


def test_no_pair_is_its_own_neighbor(toy):
    memory = Memory.load(toy)
    memory = memory.extended([(next(iter(memory))[0], "another translation")])
    for settings in (tiny(), tiny(oracle_query=True)):
        corpus = prepare(new_model(memory, settings), memory, memory, settings, training=True)
        assert all(example.source != example.neighbor_source for example in corpus.examples)
        assert all(target not in example.hints for example, target in zip(*corpus, strict=True))


def test_a_killed_run_resumes_exactly(toy, tmp_path):
    def killed(items, total, label):
        for index, item in enumerate(items):
            if label == "Training" and index == 14:
                raise KeyboardInterrupt
            yield item

    memory, settings, messages = Memory.load(toy), tiny(steps=24), []
    train(memory, tmp_path / "whole", settings, **OPTIONS)
    with pytest.raises(KeyboardInterrupt):
        train(memory, tmp_path / "parts", settings, track=killed, **OPTIONS)
    train(memory, tmp_path / "parts", settings, report=messages.append, **OPTIONS)
    assert "resuming after step 10" in messages
    for name in ("training.safetensors", "model.safetensors"):
        torch.testing.assert_close(*(load_file(tmp_path / run / name) for run in ("whole", "parts")), atol=0, rtol=0)
    with pytest.raises(InweaveError, match="other data or settings"):
        train(memory, tmp_path / "parts", tiny(steps=25), **OPTIONS)
    (tmp_path / "parts/training.safetensors").unlink()
    with pytest.raises(InweaveError, match="already has a model"):
        train(memory, tmp_path / "parts", settings, **OPTIONS)


def test_two_processes_reach_the_gradient_of_one(toy, tmp_path):
    """After one step, the optimizer's first moments are the gradient, scaled."""
    command = f"-m inweave train {toy} --preset tiny --vocabulary 400 --batch-tokens 800 --micro-tokens 200 --steps 1"
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29517"
    for launcher, name in (("", "one"), (torchrun, "two")):
        arguments = f"{launcher} {command} --device cpu --precision float32 --output {tmp_path / name}".split()
        subprocess.run([sys.executable, *arguments], env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)
    one, two = (load_file(tmp_path / name / "training.safetensors") for name in ("one", "two"))
    moments = [name for name in one if name.startswith("muon") or name.endswith("exp_avg")]
    assert all(one[name].abs().max() > 1e-5 for name in moments if name.startswith("muon"))
    for name in moments:
        torch.testing.assert_close(two[name], one[name], atol=1e-8, rtol=1e-4)


def test_the_bundled_editor_adapts_to_a_memory(examples, tmp_path):
    nouns = {"file": "Akte", "folder": "Mappe", "window": "Luke", "table": "Tafel"}
    verbs = {"Open": "aufmachen", "Close": "zumachen", "Delete": "wegwerfen", "Print": "abziehen", "Save": "aufheben"}
    pairs = [(f"{verb} the {noun}", f"{nouns[noun]} {verbs[verb]}") for noun in nouns for verb in verbs]
    held, messages = pairs[::6], []
    memory, settings = (
        Memory.build(set(pairs) - set(held)),
        Settings.preset(adapting=True, steps=20, batch_tokens=100),
    )
    score = train(memory, tmp_path, settings, held, init="bundled", report=messages.append, **OPTIONS)
    before = float(next(line for line in messages if line.startswith("before")).split()[-1])
    assert score.chrf > before + 15
    assert TranslationModel.load(tmp_path).spelling.accepts("fehler", ())  # what it knew before is kept
    with pytest.raises(InweaveError, match="translates en to de"):
        train(Memory.build(pairs, "en", "fr"), tmp_path / "other", settings, init="bundled")


def test_the_paper_preset():
    paper = PRESETS["paper"]
    assert (paper.shape.width, paper.shape.hidden, paper.layers, paper.steps, paper.batch_tokens) == (
        512,
        2048,
        6,
        40_000,
        32_768,
    )
    rates = [paper.rate_at(step - 1, paper.steps) for step in (5000, 10_000, 40_000)]
    assert rates == pytest.approx([2.5e-4, 5e-4, 2.5e-4])
