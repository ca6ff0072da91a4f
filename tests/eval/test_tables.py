import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from inweave import InweaveError
from inweave.eval import scorers
from inweave.eval.jobs import Job, Runner, fingerprint
from inweave.eval.r2t_tables import best

MODELS = Path(__file__).parents[2] / "bench/models"


def scores(output):
    return {r["system"]: r for line in output.splitlines() for r in [json.loads(line)]}


@pytest.fixture
def editing(examples):
    return (
        "--input",
        examples / "test.en-de.tsv",
        "--memory",
        examples / "memory.en-de.tsv",
        "--retriever",
        "tfidf",
        "--json",
    )


def test_finished_parts_are_not_run_again(tmp_path):
    seen = []

    def double(items):
        if len(seen) == 4 and not (tmp_path / "mended").exists():
            raise KeyboardInterrupt
        seen.extend(items)
        return [2 * item for item in items]

    runner = Runner(tmp_path, torch.device("cpu"))
    with pytest.raises(KeyboardInterrupt):
        runner({"x": Job("a", double, list(range(7)), 2)})
    (tmp_path / "mended").touch()
    assert runner({"x": Job("a", double, list(range(7)), 2)}) == {"x": [0, 2, 4, 6, 8, 10, 12]}
    runner({"x": Job("other settings", double, [0], 2)})
    assert seen == [*range(7), 0]


def test_a_changed_model_has_another_fingerprint(tmp_path):
    (tmp_path / "weights").write_text("a")
    before = fingerprint(tmp_path)
    (tmp_path / "weights").write_text("b")
    assert fingerprint(tmp_path) != before


@pytest.mark.parametrize(
    ("name", "rows"), [("art", 2), ("rocstories", 2), ("lambda", 12), ("schedule", 9), ("tune", 12)]
)
def test_the_r2t_tables(cli, gpt2, examples, tmp_path, monkeypatch, name, rows):
    monkeypatch.setattr(scorers, "bertscore", lambda *args, **options: (_ for _ in ()).throw(InweaveError("off")))
    arguments = (
        "--input",
        examples / "stories.jsonl",
        "--model",
        gpt2,
        "--output",
        tmp_path,
        "--limit",
        2,
        "--seeds",
        1,
    )
    status, output, _ = cli("table", name, *arguments, "--json")
    records = scores(output)
    assert status == 0 and list(records)[rows:] == ["copy left", "copy right"]
    assert len({record["rp"] + record["rouge_l"] for record in records.values()}) > 2
    assert list(json.loads((tmp_path / f"{name}.json").read_text())) == list(records)
    assert f"{records['copy left']['rouge_l']:.2f}" in cli("table", name, *arguments)[1]


def test_tuning_does_not_reward_copying():
    assert (
        best({"mild": {"rouge_l": 17, "op": 5}, "weak": {"rouge_l": 9, "op": 0}, "copy": {"rouge_l": 30, "op": 100}})
        == "mild"
    )


def test_models_by_retrievers(cli, editing, tmp_path):
    models = [
        word for model in ("bundled", MODELS / "levenshtein", MODELS / "autoregressive") for word in ("--model", model)
    ]
    records = scores(cli("table", "retrievers", *editing, *models, "--output", tmp_path)[1])
    assert list(records) == ["levenshtein", "autoregressive", "bundled, tfidf", "bundled, random", "copy"]
    assert records["bundled, tfidf"]["bleu"] > max(records["bundled, random"]["bleu"], records["copy"]["bleu"])
    assert records["autoregressive"]["iterations"] > 8


def test_the_reference_picks_at_least_as_well_as_the_model(cli, editing, tmp_path):
    records = scores(cli("table", "neighbors", *editing, "--output", tmp_path)[1])
    assert records["bundled, tfidf, best of 5 (upper bound)"]["bleu"] >= records["bundled, tfidf, pick of 5"]["bleu"]


def test_two_processes_give_the_table_of_one(cli, editing, tmp_path):
    one = scores(cli("table", "queries", *editing, "--output", tmp_path / "one")[1])
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29518 -m inweave"
    command = [sys.executable, *torchrun.split(), "table", "queries", *editing, "--output", tmp_path / "two"]
    two = scores(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True))
    assert list(one) == ["bundled, tfidf", "bundled, tfidf, ORACLE (upper bound)", "bundled, random", "copy"]
    for name, record in one.items():
        assert record | {"ms_per_sentence": 0} == two[name] | {"ms_per_sentence": 0}
