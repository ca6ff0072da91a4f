"""The report as one HTML page that needs no other file."""

import html
import io
from collections.abc import Sequence
from typing import Any

from inweave.errors import require
from inweave.eval.claims import BASE, STORY, TOKENS, TRAINED
from inweave.eval.timings import Run

Table = tuple[str, Sequence[Sequence[str]]]  # a title, then a header and rows
_OURS, _OTHERS = "#1f6f8b", "#9aa5ad"
_ENGINES = ("transformers", "ctranslate2", "llama.cpp", "fairseq", "bm25s")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2328; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% } svg { max-width: 100%; height: auto }
th, td { text-align: left; vertical-align: top; padding: .35rem .6rem; border-bottom: 1px solid #dde2e5 }
.holds { color: #17692f; font-weight: 600 } .fails { color: #b3261e; font-weight: 600 } .machine { color: #5b666e }
"""


def _axes(height: float) -> Any:
    axes = require("matplotlib.figure", "eval").Figure((9, height), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Any) -> str:
    drawing = io.StringIO()
    with require("matplotlib", "eval").rc_context({"svg.fonttype": "none"}):
        axes.figure.savefig(drawing, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return drawing.getvalue()[drawing.getvalue().index("<svg") :]


def _bars(
    labels: Sequence[str], values: Sequence[float], texts: Sequence[str], ours: Sequence[bool], **settings: Any
) -> str:
    axes = _axes(0.8 + 0.26 * len(labels))
    bars = axes.barh(range(len(labels)), values, color=[_OURS if own else _OTHERS for own in ours])
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.bar_label(bars, texts, padding=4)
    axes.set(**settings)
    axes.invert_yaxis()
    return _svg(axes)


def _latency(run: Run, group: str) -> str:
    timings = sorted((t for t in run.timings.values() if t.group == group), key=lambda t: t.seconds.value)
    if not timings:
        return ""
    values = [1000 * timing.seconds.value for timing in timings]
    texts = [
        f"{v:,.{int(v < 100)}f}" + " (extrapolated)" * bool(t.about.get("extrapolated"))
        for v, t in zip(values, timings, strict=True)
    ]
    ours = [timing.name.startswith(("r2t", "ranked", "neighbor-edit")) for timing in timings]
    limits = values[0] / 2, values[-1] * (values[-1] / values[0] * 2) ** 0.3
    chart = _bars(
        [t.name for t in timings], values, texts, ours, xscale="log", xlim=limits, xlabel="milliseconds, log scale"
    )
    return f"<h3>{group}</h3>{chart}"


def _quality(run: Run) -> str:
    timings = [t for t in run.timings.values() if "bleu" in t.about and not t.name.endswith("reference")]
    if not timings:
        return ""
    axes = _axes(4)
    for timing in timings:
        point = 1000 * timing.seconds.value, timing.about["bleu"]
        axes.plot(*point, "o", color=_OURS if timing.name.startswith("neighbor-edit") else _OTHERS)
        axes.annotate(timing.name, point, (6, 4), textcoords="offset points", parse_math=False)
    axes.set(xlabel="milliseconds a sentence", ylabel="BLEU")
    axes.margins(0.2)
    axes.set_xlim(left=0)
    return _svg(axes)


def _memory_share(run: Run) -> str:
    rates = {
        f"{t.group}: {t.name}": t.about["bytes"] / t.seconds.value for t in run.timings.values() if "bytes" in t.about
    }
    limit = rates.pop("read memory: maximum", None)
    if limit is None or not rates:
        return ""
    shares = [100 * rate / limit for rate in rates.values()]
    ours, label = (
        [not name.endswith(("reference", "transformers")) for name in rates],
        f"% of the {limit / 1e9:.0f} GB/s read in this run",
    )
    return _bars(
        list(rates), shares, [f"{x:.0f}%" for x in shares], ours, xlim=(0, max(100, *shares) * 1.08), xlabel=label
    )


def peer_chart(run: Run) -> str:
    """For each work, how many times as long the fastest other engine takes, as an SVG image."""
    ratios: dict[str, tuple[float, str]] = {}
    for (group, name), peer in run.timings.items():
        ours = run.timings.get((group, str(peer.about.get("versus"))))
        if ours and name.split()[0] in _ENGINES:
            found = peer.seconds.value / ours.seconds.value, name.split()[0]
            ratios[group] = min(found, ratios.get(group, found))
    if not ratios:
        return ""
    values = [ratio for ratio, _ in ratios.values()]
    texts, limits = (
        [f"{ratio:.3g}× {name}" for ratio, name in ratios.values()],
        (min(1, *values) * 0.8, max(values) * 4),
    )
    label = "the fastest peer's time over inweave's, log scale"
    return _bars(list(ratios), values, texts, [x > 1 for x in values], xscale="log", xlim=limits, xlabel=label)


def _table(title: str, rows: Sequence[Sequence[str]]) -> str:
    def cell(tag: str, text: str) -> str:
        return f"<{tag}{f' class={text}' if text in ('holds', 'fails') else ''}>{html.escape(text)}</{tag}>"

    lines = ("<tr>" + "".join(cell("td" if i else "th", text) for text in row) + "</tr>" for i, row in enumerate(rows))
    return f"<h2>{html.escape(title)}</h2><table>{''.join(lines)}</table>"


def page(run: Run, tables: Sequence[Table]) -> str:
    charts = {
        "Latency at batch size 1": "".join(_latency(run, group) for group in (TOKENS, STORY, BASE, TRAINED)),
        "Beside the fastest peer": peer_chart(run),
        "Quality against latency": _quality(run),
        "Share of the memory limit reached": _memory_share(run),
    }
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>inweave: the papers' speed claims</title><style>{_STYLE}</style>"
        f"<h1>The papers' speed claims on this machine</h1><p class=machine>{html.escape(run.machine)}</p>"
        + "".join(_table(*table) for table in tables)
        + "".join(f"<h2>{title}</h2>{chart}" for title, chart in charts.items() if chart)
        + "</html>\n"
    )
