"""BLEU and chrF through SacreBLEU, overall and by the similarity of the nearest match."""

from bisect import bisect_right
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from inweave.formats.languages import primary
from inweave.retrieval.memory import Memory

BANDS = ("below 0.4", "0.4 to 0.6", "0.6 to 0.8", "0.8 and up")
_EDGES = (0.4, 0.6, 0.8)
_RESAMPLES = 1000


def bleu_for(language: str | None, **options: Any) -> BLEU:
    """Cased BLEU, with a tokenizer that suits the target language and needs no download."""
    code = primary(language or "")
    tokenizer = "zh" if code == "zh" else "char" if code in ("ja", "th", "lo", "km", "my") else "13a"
    return BLEU(tokenize=tokenizer, force=True, **options)


def nearest_matches(memory: Memory, sources: Sequence[str]) -> tuple[list[str], list[int]]:
    """Each source's nearest target, and the band of that match. They do not depend on the system being scored."""
    matches = [memory.search(source, 1, "tfidf-edit") for source in sources]
    bands = [bisect_right(_EDGES, found[0].score if found else 0) for found in matches]
    return [found[0].target if found else "" for found in matches], bands


def score(
    hypotheses: Sequence[str],
    references: Sequence[str],
    language: str | None = None,
    bands: Sequence[int] | None = None,
    iterations: Sequence[int] | None = None,
) -> dict[str, Any]:
    """Scores from 0 to 100, with half the width of BLEU's 95% bootstrap interval."""
    bleu, chrf = bleu_for(language), CHRF()
    overall = bleu.corpus_score(hypotheses, [references], n_bootstrap=_RESAMPLES)
    record = {
        "bleu": overall.score,
        "bleu_interval": float(overall._ci),
        "chrf": chrf.corpus_score(hypotheses, [references]).score,
        "signature": str(bleu.get_signature()),
        "chrf_signature": str(chrf.get_signature()),
        "sentences": len(references),
        "iterations": None if iterations is None else fmean(iterations),
    }
    if bands is not None:
        record["bands"] = by_band = {}
        for band in sorted(set(bands)):
            chosen = [i for i, own in enumerate(bands) if own == band]
            texts = [hypotheses[i] for i in chosen], [[references[i] for i in chosen]]
            by_band[BANDS[band]] = {
                "sentences": len(chosen),
                "bleu": bleu.corpus_score(*texts).score,
                "chrf": chrf.corpus_score(*texts).score,
                "iterations": None if iterations is None else fmean(iterations[i] for i in chosen),
            }
    return record
