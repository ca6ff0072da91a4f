"""One candidate sentence of the ranked method, and what steers it."""

import random
import re
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from inweave.decoders.sentences import first_boundary, plainly_ends
from inweave.models import packed
from inweave.models.language import LanguageModel

TWIN = 0.6  # the cosine from which a token counts as having said a keyword
MIN_TOKENS = 6
_NEVER = re.compile(r"[\n\r\t\"“”()\[\]<>:;「」『』（）]|\.\.")
_ENDING = re.compile(r"[.!?。！？](?!\w)")


def bans(model: LanguageModel) -> Tensor:
    """Zero or -inf for each token [2, vocabulary]: for a sentence that may end, and for one too short for that."""

    def build() -> packed.Parts:
        texts = model.tokenizer.decode_batch(
            [[token] for token in range(model.reader.vocabulary)]
        )  # special ones are empty
        never = torch.tensor([not text or bool(_NEVER.search(text)) for text in texts])
        early = torch.tensor([bool(_ENDING.search(text)) for text in texts])
        return {"bans": torch.where(torch.stack([never, never | early]), -torch.inf, 0.0)}

    table = packed.kept(model.reader.stamp, f"bans of {model.reader.vocabulary}", build)["bans"]
    assert isinstance(table, Tensor)
    return table.to(model.reader.embedding.device)


class Steering:
    """A story's shifts: toward the keywords that a candidate has not said yet."""

    def __init__(self, cosines: Sequence[Tensor], banned: Tensor, strength: float, dropping: bool = True) -> None:
        self._cosines, self._banned, self._strength = cosines, banned, strength
        self._shifts: dict[tuple[frozenset[int], bool], Tensor] = {}
        self.keywords = frozenset(range(len(cosines)))
        self.says: dict[int, set[int]] = defaultdict(set)  # by token
        for keyword, row in enumerate(cosines if dropping else ()):
            for token in (row.cpu().numpy() >= TWIN).nonzero()[0].tolist():
                self.says[token].add(keyword)

    def shift(self, unsaid: frozenset[int], early: bool) -> Tensor:
        if (unsaid, early) not in self._shifts:
            shift = self._banned[int(early)]
            if unsaid:
                shift = shift.add(torch.stack([self._cosines[i] for i in unsaid]).amax(0), alpha=self._strength)
            self._shifts[unsaid, early] = shift
        return self._shifts[unsaid, early]


class Candidate:
    """A `Writer` of one sentence; or, given a number of `words`, of a phrase inside one."""

    def __init__(
        self,
        model: LanguageModel,
        prompt: list[int],
        steering: Steering,
        window: int,
        rng: random.Random,
        words: int = 0,
    ) -> None:
        self._model, self._steering, self._window, self._rng, self._words = model, steering, window, rng, words
        self.tokens, self._start, self._unsaid = list(prompt), len(prompt), steering.keywords
        self.text, self.done, self.ended, self.steps = "", False, False, 0

    @property
    def written(self) -> list[int]:
        return self.tokens[self._start :]

    @property
    def steering(self) -> tuple[Tensor, float]:
        return self._steering.shift(self._unsaid, bool(self._words) or self.steps < MIN_TOKENS), 1.0

    def next_seed(self) -> int:
        return self._rng.getrandbits(63)

    def push(self, token: int) -> None:
        self.tokens.append(token)
        self.steps += 1
        if token in self._steering.says:
            self._unsaid -= self._steering.says[token]
        text, full = self._model.decode(self.written), self.steps == self._window
        if self._words:
            end = len(text.rstrip().rpartition(" ")[0]) if len(text.split()) > self._words else None
        elif self.steps > MIN_TOKENS and plainly_ends(text):
            end = len(text)
        else:  # NLTK is loaded only for a period that may belong to an abbreviation or a number
            end = first_boundary(text, complete=False) if re.search(r"[.?!]\W*\s+[A-Z]", text) else None
        while (
            end is not None and self._model.decode(self.written[:-1]).startswith(text[:end]) and len(self.written) > 1
        ):
            self.tokens.pop()
        self.text, self.ended, self.done = " ".join(text[:end].split()), end is not None, end is not None or full
