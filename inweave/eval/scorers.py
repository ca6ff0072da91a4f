"""The αNLG scorer's metrics, through the libraries that it is built from.

Each takes one list of texts for every run, and each story's references. It returns an array
[runs, stories, ...] on a scale of 0 to 100, or raises InweaveError if it cannot be computed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from inweave.errors import InweaveError, require

Texts = Sequence[Sequence[str]]
BERT, BERT_LAYER = "google-bert/bert-base-uncased", 8


def bleu_counts(runs: Texts, references: Texts) -> np.ndarray:
    """Matched and total 1- to 4-grams, the length, and the closest reference's length."""
    coco = require("pycocoevalcap.bleu.bleu_scorer", "eval")
    cooked = [coco.cook_refs(list(own)) for own in references]
    counts = [[coco.cook_test(text, own, "closest") for text, own in zip(run, cooked, strict=True)] for run in runs]
    return np.array([[[*c["correct"], *c["guess"], c["testlen"], c["reflen"]] for c in run] for run in counts], float)


def bleu4(totals: np.ndarray) -> np.ndarray:
    """COCO's corpus BLEU from sums of `bleu_counts`, so that a bootstrap need not count again."""
    precision = np.prod((totals[..., :4] + 1e-15) / (totals[..., 4:8] + 1e-9), -1) ** 0.25
    ratio = (totals[..., 8] + 1e-15) / (totals[..., 9] + 1e-9)
    return 100 * precision * np.exp(np.minimum(1 - 1 / ratio, 0))


def _coco(scorer: Any, runs: Texts, references: Texts) -> np.ndarray:
    truth = dict(enumerate(map(list, references)))
    return 100 * np.array([scorer.compute_score(truth, {i: [text] for i, text in enumerate(run)})[1] for run in runs])


def rouge_l(runs: Texts, references: Texts) -> np.ndarray:
    return _coco(require("pycocoevalcap.rouge.rouge", "eval").Rouge(), runs, references)


def cider(runs: Texts, references: Texts) -> np.ndarray:
    if len(references) < 2:
        raise InweaveError("it weighs words by how few stories have them, so it needs at least two")
    return _coco(require("pycocoevalcap.cider.cider", "eval").Cider(), runs, references)


def meteor(runs: Texts, references: Texts) -> np.ndarray:
    from nltk.corpus import wordnet
    from nltk.translate.meteor_score import meteor_score

    try:
        wordnet.ensure_loaded()
    except LookupError:
        raise InweaveError("WordNet is not installed: run `python -m nltk.downloader wordnet omw-1.4`") from None
    except OSError as error:
        raise InweaveError(f"WordNet cannot be read: {error}") from None
    split = [[text.split() for text in own] for own in references]
    return 100 * np.array(
        [[round(meteor_score(own, x.split()), 4) for x, own in zip(run, split, strict=True)] for run in runs]
    )


def bertscore(runs: Texts, references: Texts, device: torch.device, dtype: torch.dtype, name: str = BERT) -> np.ndarray:
    """IDF-weighted F1 with no rescaling, averaged over a story's references. An empty text scores zero."""
    library, transformers = require("bert_score", "eval"), require("transformers", "eval")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    rows = [text for own in references for text in own]
    try:
        scorer = library.BERTScorer(name, BERT_LAYER, nthreads=0, idf=True, idf_sents=rows, device=device)
    except (OSError, ValueError) as error:
        raise InweaveError(f"cannot load {name}: {str(error).splitlines()[0]}") from None
    # Only the encoder's products are in reduced precision; the cosines stay in float32.
    scorer._model.forward = torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16)(scorer._model.forward)
    # One call for all runs, since the library encodes each distinct sentence of a call once.
    pairs = [
        (r, i, text, own) for r, run in enumerate(runs) for i, text in enumerate(run) if text for own in references[i]
    ]
    scores = np.zeros((len(runs), len(references)))
    if pairs:
        run, story, texts, truths = zip(*pairs, strict=True)
        np.add.at(scores, (run, story), np.nan_to_num(scorer.score(list(texts), list(truths))[2].numpy()))
    return 100 * scores / [len(own) for own in references]
