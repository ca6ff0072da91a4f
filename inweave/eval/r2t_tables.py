"""The R2T paper's tables: methods side by side, and sweeps of λ."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from inweave.decoders.infiller import Infiller
from inweave.decoders.ranked import Ranked, Recipe
from inweave.errors import check_range
from inweave.eval.infilling import Record, score_systems
from inweave.eval.jobs import Job, Runner, fingerprint
from inweave.eval.judge import judged
from inweave.formats.stories import Story
from inweave.models.processes import rank_and_world

Systems = dict[str, dict[str, Any]]  # by name: the method, and options of `Infiller.infill`


def methods(names: Sequence[str], sentences: int) -> Systems:
    return {name: {"method": name, "sentences": sentences} for name in names}


def sweep(sentences: int) -> Systems:
    """λ from 0 to 11 as in Table 8; for several sentences, a grid around Table 9's best."""
    if sentences == 1:
        return {f"λ = {value}": {"method": "r2t", "strength": value} for value in range(12)}
    grid = [(first, last) for first in (1, 2, 3) for last in (8, 9, 10)]
    return {f"λ = {a},{b}": {"method": "r2t", "sentences": sentences, "strength": (a, b)} for a, b in grid}


def ablations(sentences: int) -> Systems:
    """The ranked method, and the same with each of its changes undone."""
    undone: dict[str, dict[str, Any]] = {
        "ranked": {},
        "without centering": {"centered": False},
        "without keywords": {"keywords": False},
        "without the ending in the prompt": {"ending": False},
        "without examples": {"examples": False},
        "without bans, at temperature 1": {"bans": False, "temperature": 1.0},
        "with one candidate": {"samples": 1},
        "ranked by the right text alone": {"fluency": 0.0, "agreement": 0.0, "copying": 0.0, "finalists": 12},
    }
    return {name: {"method": "ranked", "sentences": sentences, "recipe": recipe} for name, recipe in undone.items()}


def best(records: Mapping[str, Record], max_overlap: float = 10.0) -> str | None:
    """The setting with the highest ROUGE-L among those that copy little: every metric rewards copying."""
    fair = {name: r["rouge_l"] for name, r in records.items() if r["rouge_l"] is not None and r["op"] <= max_overlap}
    return max(fair, key=fair.__getitem__, default=None)


@dataclass
class Experiment:
    model: str
    runner: Runner
    precision: str = "auto"
    batch_size: int = 32
    reverse_model: str | None = None
    report: Callable[[str], None] = lambda message: None
    judge: str | None = None  # a language model that reads the results

    def __post_init__(self) -> None:
        self._load = functools.lru_cache(1)(self._infiller)

    def _infiller(self, method: str) -> Infiller:
        return Infiller.from_pretrained(self.model, method, str(self.runner.device), self.precision, self.reverse_model)

    def _fill(self, system: dict[str, Any], ends: Sequence[tuple[str, str]]) -> list[Any]:
        options = dict(system)
        infiller, start = self._load(options.pop("method")), time.perf_counter()
        if recipe := options.pop("recipe", None):
            infiller = Infiller(infiller.model, ranked=Ranked(infiller.model, recipe=Recipe(**recipe)))
        texts = [result.text for result in infiller.infill_many(ends, self.batch_size, **options)]
        return [[text, (time.perf_counter() - start) / len(texts)] for text in texts]

    def run(self, stories: Sequence[Story], systems: Systems, seeds: Sequence[int]) -> dict[str, Record] | None:
        """Generate and score. Under torchrun only the first process scores; the others get None."""
        check_range(len(seeds), 1, 100, "the number of seeds")
        ends, about = [story[:2] for story in stories], [fingerprint(self.model), self.precision, self.reverse_model]
        jobs = {}
        for name, system in systems.items():
            for seed in seeds:
                seeded, quick = {**system, "seed": seed}, system["method"] in ("ranked", "r2t", "left-only")
                jobs[name, seed] = Job(
                    [about, seeded], functools.partial(self._fill, seeded), ends, 256 if quick else 1
                )
        results = self.runner(jobs)
        self._load.cache_clear()
        if rank_and_world()[0]:
            return None
        texts = {name: [[text for text, _ in results[name, seed]] for seed in seeds] for name in systems}
        records = score_systems(stories, texts, str(self.runner.device), self.precision, self.report)
        for name, verdict in judged(self.judge, stories, texts, str(self.runner.device)).items() if self.judge else ():
            records[name] |= verdict
        for name in systems:
            records[name]["words"] = fmean(len(text.split()) for run in texts[name] for text in run)
            records[name]["ms_per_story"] = 1000 * fmean(taken for seed in seeds for _, taken in results[name, seed])
        return records
