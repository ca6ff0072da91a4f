"""The ratios that a run is for."""

# The group, the slower side, the faster side.
COMPARISONS = [
    ("infill 20 tokens", "transformers", "r2t"),
    ("infill 20 tokens", "transformers", "r2t float32"),
    ("infill a story", "delorean", "r2t"),
    ("infill a story", "delorean", "r2t float32"),
    ("infill a story", "cold", "r2t"),
    ("infill a story", "cold", "r2t float32"),
    ("translate base size", "autoregressive", "neighbor-edit"),
    ("translate base size", "autoregressive beam 4", "neighbor-edit"),
    ("translate base size", "levenshtein", "neighbor-edit"),
    ("translate trained", "autoregressive", "neighbor-edit paper"),
    ("translate trained", "autoregressive beam 4", "neighbor-edit paper"),
    ("translate trained", "levenshtein", "neighbor-edit paper"),
    ("translate trained", "autoregressive", "neighbor-edit"),
    ("translate trained", "autoregressive beam 4", "neighbor-edit"),
    ("oracle", "rapidfuzz loop", "kernel"),
    ("search the memory", "bm25s", "tfidf"),
    ("search 475000 pairs", "bm25s", "tfidf"),
    ("train", "fairseq", "levenshtein"),
]


def _seconds(benchmark):
    """A benchmark states its own figure where its timed call is not the whole job."""
    about = benchmark.extra_info
    return about.get("seconds") or getattr(benchmark.stats, about["statistic"])


def ratios(benchmarks):
    found = {(b.group, b.extra_info["implementation"]): b for b in benchmarks if b and not b.has_error}
    rows = []
    for group, slow, fast in COMPARISONS:
        if (group, slow) in found and (group, fast) in found:
            sides = found[group, slow], found[group, fast]
            notes = ["extrapolated"] * any(side.extra_info.get("extrapolated") for side in sides)
            notes += ["random weights"] * any(side.extra_info.get("weights") == "random" for side in sides)
            rows.append(
                {
                    "group": group,
                    "of": slow,
                    "to": fast,
                    "ratio": _seconds(sides[0]) / _seconds(sides[1]),
                    "notes": notes,
                }
            )
    if paired := found.get(("infill 20 tokens", "r2t")):
        ratio = paired.extra_info["to_left_only"]
        rows.append(
            {"group": paired.group, "of": "r2t", "to": "left-only", "ratio": ratio, "notes": ["alternating runs"]}
        )
    return rows


def line(row):
    ratio = f"{row['ratio']:,.0f}" if row["ratio"] >= 100 else f"{row['ratio']:.2f}"
    notes = f" ({', '.join(row['notes'])})" if row["notes"] else ""
    return f"{row['group']:22}{row['of']:22} takes {ratio:>7} x the time of {row['to']}{notes}"
