"""Scoring a model on dev, and tuning its decoding biases there."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from sacrebleu.metrics import CHRF

from inweave.decoders.decode import decode
from inweave.decoders.examples import unless_distant
from inweave.eval.translation import bleu_for
from inweave.models.checkpoint import TranslationModel
from inweave.models.placement import Placement
from inweave.training.data import Corpus

# What each recipe tunes, in this order, with the size of a move.
_MOVES = {
    "improved": {
        "keep_later": 1.5,
        "insert_later": -1.5,
        "keep": 0.5,
        "insert": 0.5,
        "extend": 0.5,
        "min_similarity": 0.1,
    },
    "paper": {"keep": 0.5, "insert": 0.5, "keep_later": 1.0, "insert_later": -1.0},
    "levenshtein": {"insert_later": 0.5, "keep_later": 0.5},
}
_ROUND_COST = 0.5  # points that a further round for every sentence has to earn


class Score(NamedTuple):
    bleu: float
    chrf: float
    iterations: float

    @property
    def quality(self) -> float:
        """chrF steadies BLEU, which is zero for a weak model and on very little text."""
        return (self.bleu + self.chrf) / 2


class Judge:
    def __init__(self, model: TranslationModel, dev: Corpus) -> None:
        self._examples = dev.examples
        references = [[model.vocabulary.decode(target) for target in dev.targets]]
        self._metrics = bleu_for(model.tgt, references=references), CHRF(references=references)

    def score(self, model: TranslationModel) -> Score:
        """Of a model that `frozen` made."""
        results = decode(model, [unless_distant(example, model.biases.min_similarity) for example in self._examples])
        texts = [model.vocabulary.decode(result.tokens) for result in results]
        bleu, chrf = (metric.corpus_score(texts, None).score for metric in self._metrics)
        return Score(bleu, chrf, sum(result.iterations for result in results) / len(results))

    def tune(self, model: TranslationModel, report: Callable[[str], None]) -> Score:
        """Move each bias in turn for as long as the score rises."""

        def worth(score: Score) -> float:
            return score.quality - _ROUND_COST * score.iterations

        best = self.score(model)
        for name, move in _MOVES.get(model.recipe, {}).items():
            origin = model.biases
            for direction in (move, -move):
                for _ in range(6):
                    moved = replace(model.biases, **{name: round(getattr(model.biases, name) + direction, 2)})
                    score = self.score(replace(model, biases=moved))
                    if worth(score) < worth(best) + 0.02:
                        break
                    model.biases, best = moved, score
                if model.biases != origin:
                    break
            report(f"{name} = {getattr(model.biases, name):g}: dev BLEU {best.bleu:.1f}, chrF {best.chrf:.1f}")
        return best


def frozen(model: TranslationModel, device: str) -> TranslationModel:
    """A copy for decoding, at the precision that users get by default."""
    return replace(model, network=Placement.choose(device).apply(copy.deepcopy(model.network)))
