"""R2T for transformers' `generate`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from inweave import kernels
from inweave.decoders.r2t import toward
from inweave.decoders.sampler import shifts_toward
from inweave.errors import InweaveError, check_range, check_text
from inweave.models.language import LanguageModel


class R2TLogitsProcessor:
    """log_softmax(scores) + strength * shift, toward one right sentence, or one for each row of the prompts.

    The shift is computed once, by the fused kernel. Ids past the tokenizer or the embedding are ruled out.
    """

    def __init__(self, model: Any, tokenizer: Any, right: str | Sequence[str], strength: float = 7.0) -> None:
        sentences = [right] if isinstance(right, str) else list(right)
        for sentence in sentences or [""]:
            check_text(sentence, "the right text")
        check_range(strength, -1000, 1000, "lambda")
        language = LanguageModel.load(model, tokenizer)
        tokens = [toward(language, language.encode_right(sentence)) for sentence in sentences]
        if max(map(max, tokens)) >= len(language.reader.embedding):
            raise InweaveError("the right text has a token that the model's embedding lacks")
        self._shift = strength * torch.stack(
            list(shifts_toward(kernels.Directions.of(language.reader.embedding), tokens))
        )

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """A prompt's beams or samples are neighboring rows."""
        stories, known = self._shift.shape
        if len(scores) % stories:
            raise InweaveError(f"there are {stories} right sentences, which {len(scores)} rows cannot share evenly")
        shifted = scores.float().log_softmax(1)
        shifted.view(stories, -1, scores.shape[1])[..., :known] += self._shift[:, None, : scores.shape[1]].to(
            scores.device
        )
        shifted[:, known:] = -torch.inf
        return shifted
