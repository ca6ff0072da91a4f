"""Target tokens per second for one Levenshtein Transformer, here and in fairseq."""

import json
from itertools import islice

import pytest

from bench.peers import fairseq
from inweave.training.settings import Settings

SETTINGS = Settings(recipe="levenshtein")
PAIRS, WARMUP, STEPS = 20_000, 5, 30


@pytest.fixture(scope="module")
def prepared(memory, option):
    if not option("--data"):
        pytest.skip("training speed is measured on the l10n text: give --data")
    from inweave.training.data import prepare
    from inweave.training.run import new_model

    model = new_model(memory, SETTINGS)
    return model, prepare(model, memory, islice(memory, PAIRS), SETTINGS, training=True)


def test_ours(measure, prepared, placement):
    from inweave.models.placement import mixed_type
    from inweave.training.loop import Trainer

    model, corpus = prepared
    model.network.to(placement.device)
    dtype = mixed_type("auto", placement.device)
    steps = Trainer(model, corpus, SETTINGS, dtype).run()
    losses = [loss for _, loss, _ in islice(steps, WARMUP)]
    assert losses[-1] < losses[0]
    about = {"precision": str(dtype).removeprefix("torch."), "backend": "reference", "weights": "random"}
    done = measure(lambda _: next(steps), "train", "levenshtein", inputs=range(STEPS), warmup=0, **about)
    rate = sum(tokens for _, _, tokens in done) / measure.total()
    measure.note(tokens_per_second=rate, seconds=1 / rate)


def test_fairseq(measure, prepared, placement, option, tmp_path):
    """The same subwords, sizes and batch, with no dropout, in the faster of float32 and reduced precision."""
    (model, corpus), shape = prepared, SETTINGS.shape
    for side, rows in (("src", [example.source for example in corpus.examples]), ("tgt", corpus.targets)):
        (tmp_path / f"train.{side}").write_text("".join(" ".join(map(str, row[1:-1])) + "\n" for row in rows))
    (tmp_path / "dict.txt").write_text("".join(f"{token} 1\n" for token in range(4, len(model.vocabulary))))

    def run(program, arguments):
        return fairseq.run(option("--fairseq"), program, *arguments.split(), cwd=tmp_path)

    run(
        "fairseq-preprocess",
        "-s src -t tgt --trainpref train --validpref train --srcdict dict.txt --joined-dictionary --destdir bin",
    )
    sizes = " ".join(
        f"--{side}-embed-dim {shape.width} --{side}-ffn-embed-dim {shape.hidden} --{side}-layers {SETTINGS.layers} "
        f"--{side}-attention-heads {shape.heads} --{side}-normalize-before"
        for side in ("encoder", "decoder")
    )
    common = (
        f"bin --task translation_lev --arch levenshtein_transformer --criterion nat_loss --noise random_delete {sizes} "
        f"--early-exit 3,3,3 --share-all-embeddings --dropout 0 --label-smoothing 0.1 --optimizer adam --lr 0.0005 "
        f"--max-tokens {SETTINGS.batch_tokens} --max-update {WARMUP + STEPS} --log-interval {WARMUP} --log-format json "
        f"--no-save --disable-validation --num-workers 0 --distributed-world-size 1"
    )

    def rate(flags):
        logs = [
            json.loads(line[line.index("{") :])
            for line in run("fairseq-train", f"{common} {flags}").splitlines()
            if '"wps"' in line
        ]
        assert float(logs[-1]["loss"]) < float(logs[0]["loss"])
        return sum(float(log["wpb"]) for log in logs[1:]) / sum(
            float(log["wpb"]) / float(log["wps"]) for log in logs[1:]
        )

    modes = (
        {"float32": "", "float16": "--fp16"}
        if placement.device.type == "cuda"
        else {"float32": "--cpu"}  # its bfloat16 needs a TPU
    )
    (rates,) = measure(
        lambda: {name: rate(flags) for name, flags in modes.items()}, "train", "fairseq", rounds=1, warmup=0
    )
    best = max(rates, key=rates.get)
    measure.note(
        backend="fairseq",
        versus="levenshtein",
        weights="random",
        precision=best,
        by_precision=rates,
        tokens_per_second=rates[best],
        seconds=1 / rates[best],
    )
