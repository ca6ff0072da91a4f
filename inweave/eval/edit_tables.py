"""The NeighborEdit paper's tables: models by retrievers, kinds of query, and five neighbors."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from inweave.decoders.translator import Translator
from inweave.eval.jobs import Job, Runner, fingerprint
from inweave.eval.translation import bleu_for, nearest_matches, score
from inweave.formats.parallel import Pair
from inweave.models.loading import load_model
from inweave.models.processes import rank_and_world
from inweave.retrieval.memory import Memory

RETRIEVERS = ("tfidf", "tfidf-lcs", "sentvec")  # the paper's


class System(NamedTuple):
    model: str
    retriever: str | None = None  # none for a baseline
    oracle: bool = False  # retrieve by the reference
    neighbors: int = 1
    best: bool = False  # of the neighbors' edits, take the one nearest the reference

    @property
    def name(self) -> str:
        parts = [Path(self.model).name, self.retriever, "ORACLE" if self.oracle else None]
        parts += [f"{'best' if self.best else 'pick'} of {self.neighbors}"] * (self.neighbors > 1)
        return ", ".join(filter(None, parts)) + " (upper bound)" * (self.oracle or self.best)


def systems_of(table: str, models: Sequence[str], retrievers: Sequence[str]) -> list[System]:
    editors = [model for model in models if load_model(model).recipe in ("improved", "paper")]
    if table == "retrievers":
        baselines = [System(model) for model in models if model not in editors]
        return baselines + [System(model, retriever) for model in editors for retriever in (*retrievers, "random")]
    grid = [
        System(model, retriever, oracle) for model in editors for retriever in retrievers for oracle in (False, True)
    ]
    if table == "queries":
        return grid + [System(model, "random") for model in editors]
    return [s._replace(neighbors=k, best=best) for s in grid for k, best in ((1, False), (5, False), (5, True))]


@dataclass
class Experiment:
    memory_path: Path
    src: str
    tgt: str
    runner: Runner
    precision: str = "auto"
    batch_size: int = 32

    def __post_init__(self) -> None:
        self.memory = Memory.load(self.memory_path, self.src, self.tgt)
        self._load = functools.lru_cache(1)(self._translator)

    def _translator(self, system: System) -> Translator:
        stepwise = load_model(system.model).recipe == "autoregressive"
        return Translator.from_pretrained(
            self.memory, editor=None if stepwise else system.model, model=system.model if stepwise else None,
            retriever=system.retriever, neighbors=system.neighbors, device=str(self.runner.device),
            precision=self.precision,
        )  # fmt: skip

    def _translate(self, system: System, pairs: Sequence[Pair]) -> list[Any]:
        translator, (sources, references) = self._load(system), zip(*pairs, strict=True)
        translator.translate("a", reference="a" if system.oracle else None)  # builds any index
        start = time.perf_counter()
        results = list(
            translator.translate_many(sources, self.batch_size, references=references if system.oracle else None)
        )
        taken = (time.perf_counter() - start) / len(pairs)
        return [[[x.text, *x.alternatives], x.iterations, taken] for x in results]

    def run(self, pairs: Sequence[Pair], systems: Sequence[System]) -> dict[str, dict[str, Any]] | None:
        """Translate and score. Under torchrun only the first process scores; the others get None."""
        about, runs = (
            [fingerprint(self.memory_path), self.precision],
            dict.fromkeys(s._replace(best=False) for s in systems),
        )
        jobs = {
            s: Job([about, fingerprint(s.model), s[1:]], functools.partial(self._translate, s), pairs, 512)
            for s in runs
        }
        results = self.runner(jobs)
        if rank_and_world()[0]:
            return None
        sources, references = zip(*pairs, strict=True)
        (copied, bands), bleu = nearest_matches(self.memory, sources), bleu_for(self.memory.tgt, effective_order=True)

        def nearest(texts: list[str], reference: str) -> str:
            return max(texts, key=lambda text: bleu.sentence_score(text, [reference]).score)

        records = {}
        for system in systems:
            options, iterations, taken = zip(*results[system._replace(best=False)], strict=True)
            texts = list(map(nearest, options, references)) if system.best else [own[0] for own in options]
            records[system.name] = score(texts, references, self.memory.tgt, bands, iterations)
            records[system.name]["ms_per_sentence"] = 1000 * fmean(taken)
        return records | {"copy": score(copied, references, self.memory.tgt, bands)}
