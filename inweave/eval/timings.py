"""The timings in a pytest-benchmark JSON file, with their spread."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from inweave.errors import InweaveError
from inweave.formats.text import read_text


class Figure(NamedTuple):
    value: float
    low: float
    high: float

    def __truediv__(self, other: "Figure") -> "Figure":
        return Figure(self.value / other.value, self.low / other.high, self.high / other.low)

    def scaled(self, factor: float) -> "Figure":
        return Figure(*(factor * x for x in self))

    def text(self, unit: str) -> str:
        value, low, high = (f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in self)
        return f"{value}{unit}" if low == high else f"{value}{unit} ({low} to {high})"


class Timing(NamedTuple):
    group: str
    name: str
    seconds: Figure
    about: dict[str, Any]


class Run(NamedTuple):
    machine: str
    timings: dict[tuple[str, str], Timing]  # by group and name


def _seconds(stats: dict[str, float], about: dict[str, Any]) -> Figure:
    """A median with its quartiles; over different inputs, a mean with two standard errors.

    A benchmark whose timed call is not the whole job states its own figure.
    """
    if "seconds" in about:
        return Figure(about["seconds"], *about.get("seconds_range", [about["seconds"]] * 2))
    if about.get("statistic") == "mean":
        error = 2 * stats["stddev"] / math.sqrt(stats["rounds"])
        return Figure(stats["mean"], max(stats["mean"] - error, stats["min"]), stats["mean"] + error)
    return Figure(stats["median"], stats["q1"], stats["q3"])


def read_run(path: Path) -> Run:
    text = read_text(path)
    try:
        content, timings = json.loads(text), {}
        for benchmark in content["benchmarks"]:
            about = benchmark["extra_info"]
            key = str(benchmark["group"]), str(about.get("implementation", benchmark["name"]))
            timings[key] = Timing(*key, _seconds(benchmark["stats"], about), about)
            if not min(timings[key].seconds) > 0:
                raise ValueError(f"{key[1]} took no time")
        info = content["machine_info"]
        threads = max((timing.about.get("threads", 0) for timing in timings.values()), default=0)
        versions = [f"{name} {version}" for name, version in info.get("versions", {}).items() if version]
        parts = [info.get("gpu"), info.get("cpu", {}).get("brand_raw"), threads and f"{threads} threads", *versions]
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise InweaveError(f"{path}: not the JSON of `pytest bench/ --benchmark-json` ({error})") from None
    return Run(", ".join(map(str, filter(None, parts))), timings)


def slower(old: Run, new: Run, tolerance: float = 1.05) -> list[tuple[Timing, Figure]]:
    """The benchmarks that take longer by more than their spread and the tolerance, worst first."""
    ratios = [
        (timing, timing.seconds / old.timings[key].seconds) for key, timing in new.timings.items() if key in old.timings
    ]
    return sorted((x for x in ratios if x[1].value > tolerance and x[1].low > 1), key=lambda x: -x[1].value)
