"""A verdict on each of the papers' speed claims, from one benchmark run."""

from collections.abc import Callable
from typing import NamedTuple

from inweave.eval.timings import Figure, Run, Timing

TOKENS, STORY = "infill 20 tokens", "infill a story"
BASE, TRAINED = "translate base size", "translate trained"
SEARCH = "search 475000 pairs"
# Like for like, both sides run plain PyTorch in float32, as the papers' did. Tuned, both have the defaults.
SETTINGS = {"like for like": " reference", "tuned": ""}


class Row(NamedTuple):
    claim: str
    setting: str
    paper: str
    ours: str
    verdict: str  # holds, fails or not measured
    method: str


def method_of(*timings: Timing) -> str:
    """How the sides were measured."""
    notes = []
    for key in ("model", "backend", "precision"):
        notes.append(" vs ".join(dict.fromkeys(str(t.about[key]) for t in timings if t.about.get(key))))
    for about in (timing.about for timing in timings):
        if about.get("extrapolated"):
            notes.append(f"extrapolated from {about['iterations']} of {about['published_iterations']} iterations")
        notes += ["random weights"] * (about.get("weights") == "random") + ["synthetic text"] * bool(
            about.get("synthetic")
        )
        notes += [flag for flag in about.get("flags", []) if flag.startswith("no ")]
    return ", ".join(filter(None, dict.fromkeys(notes)))


def claims(run: Run) -> list[Row]:
    rows = []

    def add(
        claim: str, setting: str, paper: str, group: str, names: list[str], judge: Callable[..., tuple[str, bool]]
    ) -> None:
        timings = [run.timings[group, name] for name in names if (group, name) in run.timings]
        if len(timings) < len(names):
            rows.append(Row(claim, setting, paper, "", "not measured", ""))
        else:
            ours, holds = judge(*timings)
            rows.append(Row(claim, setting, paper, ours, "holds" if holds else "fails", method_of(*timings)))

    def faster(times: float) -> Callable[[Timing, Timing], tuple[str, bool]]:
        return lambda slow, fast: (
            (slow.seconds / fast.seconds).text("×"),
            (slow.seconds / fast.seconds).value >= times,
        )

    def same_cost(guided: Timing) -> tuple[str, bool]:
        ratio = Figure(*guided.about["to_left_only"])
        return ratio.text("×"), ratio.value <= 1.05

    def fewer_rounds(editor: Timing, baseline: Timing) -> tuple[str, bool]:
        saved, time = (
            1 - editor.about["rounds"] / max(baseline.about["rounds"], 1e-9),
            editor.seconds / baseline.seconds,
        )
        return (
            f"{abs(saved):.0%} {'fewer' if saved >= 0 else 'more'}, in {time.text('×')} the time",
            saved >= 0.1 and time.value <= 1.1,
        )

    def quick(search: Timing) -> tuple[str, bool]:
        return search.seconds.scaled(1000).text(" ms"), search.seconds.value <= 0.15e-3

    for setting, name in zip(SETTINGS, ("r2t reference", "left-only"), strict=True):
        add("R2T costs the same as left-only", setting, "1×", TOKENS, [name], same_cost)
    for baseline, paper in (("delorean", "180×"), ("cold", "1,140×")):
        for setting, suffix in SETTINGS.items():
            add(
                f"R2T is over 100× faster than {baseline.upper()}",
                setting,
                paper,
                STORY,
                [baseline, f"r2t{suffix}"],
                faster(100),
            )
    for size, group, editor in (
        ("base size", BASE, "neighbor-edit"),
        ("small trained models", TRAINED, "neighbor-edit paper"),
    ):
        for setting, suffix in SETTINGS.items():
            names = [f"autoregressive{suffix}", f"{editor}{suffix}"]
            add(
                f"NeighborEdit is faster than greedy autoregression, {size}",
                setting,
                "3.8 to 4.9×",
                group,
                names,
                faster(3.8),
            )
    for setting, suffix in SETTINGS.items():
        claim, paper = (
            "It needs fewer rounds than the Levenshtein Transformer",
            "up to 25% fewer, in about the same time",
        )
        add(claim, setting, paper, TRAINED, [f"neighbor-edit paper{suffix}", f"levenshtein{suffix}"], fewer_rounds)
    for setting, name in (("like for like", "scipy"), ("tuned", "tfidf")):
        add("Retrieval among 475,000 pairs", setting, "about 0.1 ms", SEARCH, [name], quick)
    return rows


def peers(run: Run) -> list[tuple[str, str, str, str]]:
    """The work, the two sides, how many times as long the peer takes, and the method."""
    rows = []
    for (group, name), slow in run.timings.items():
        if (fast := run.timings.get((group, str(slow.about.get("versus"))))) is None:
            continue
        sides = f"{name} / {fast.name}"
        rows.append((group, sides, (slow.seconds / fast.seconds).text("×"), method_of(slow, fast)))
        if slow.about.get("peak_bytes") and fast.about.get("peak_bytes"):
            ratio = f"{slow.about['peak_bytes'] / fast.about['peak_bytes']:.3g}×"
            rows.append((f"peak memory of {group}", sides, ratio, method_of(slow, fast)))
    return rows
