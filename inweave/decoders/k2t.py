"""K2T (Pascual et al. 2021) with its ROCStories settings, and the right sentence's new content words as keywords."""

import random
import string
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from inweave import kernels
from inweave.decoders.baseline import Baseline, Outcome, Tick
from inweave.decoders.keywords import keywords
from inweave.decoders.options import Options
from inweave.decoders.sentences import first_boundary
from inweave.decoders.soft import vectors
from inweave.formats.word_vectors import WordVectors
from inweave.models.language import LanguageModel

STRENGTH, FINAL_STRENGTH = 5.0, 100.0
BEAMS, SAMPLES = 4, 4
TOKENS_PER_KEYWORD, MAX_KEYWORDS = 7, 12


@dataclass(frozen=True)
class Beam:
    remaining: tuple[int, ...]  # keywords
    horizon: int  # the paper's T
    clock: int = 1  # its t
    tokens: tuple[int, ...] = ()
    queued: tuple[int, ...] = ()  # the rest of a keyword that has begun
    log_probability: float = 0.0
    ended: bool = False
    row: int = 0  # of the cache

    def strength(self, initial: float) -> float:
        return initial * (FINAL_STRENGTH / initial) ** min(self.clock / max(self.horizon, 1), 1) if initial > 0 else 0

    @property
    def rank(self) -> float:
        return -len(self.remaining) + 0.01 * self.log_probability / ((5 + len(self.tokens)) / 6) ** 0.6


class K2T(Baseline):
    ROOM = TOKENS_PER_KEYWORD * (MAX_KEYWORDS + 3)  # the largest budget, and the rest of words forced at its end

    def __init__(self, language: LanguageModel, word_vectors: str | Path | None = None) -> None:
        """Without GloVe's vectors, similarities come from the model's own embeddings, less their mean."""
        from nltk.stem import PorterStemmer

        super().__init__(language)
        model, tokenizer = self.model, self.tokenizer
        self._stem = PorterStemmer().stem
        self._glove = None if word_vectors is None else WordVectors(Path(word_vectors))
        if self._glove is None:
            table = model.tokens.float() - model.tokens.float().mean(0)
        else:
            texts = tokenizer.decode_batch([[token] for token in range(model.size.vocabulary)])
            table = torch.from_numpy(self._glove.of([_bare(text) for text in texts])).to(model.tokens.device)
        self._directions = kernels.Directions.of(table)

    def similarities(self, words: list[str]) -> Tensor:
        """[words, vocabulary], not below zero."""
        table, inverse_norms, _ = self._directions
        if self._glove is None:
            own = torch.stack([table[self.encode(" " + word)].mean(0) for word in words])
        else:
            own = torch.from_numpy(self._glove.of([word.lower() for word in words])).to(table.device)
        return (kernels.linear(torch.nn.functional.normalize(own), table) * inverse_norms).clamp(min=0)

    @torch.no_grad()
    def infill(self, left: str, right: str, options: Options, tick: Tick) -> Outcome:
        """Writes until every keyword is met and a sentence ends, or the budget does. An iteration is one step."""
        known = {self._stem(word) for word in keywords(left)}
        words = list({self._stem(w): w for w in keywords(right) if self._stem(w) not in known}.values())[:MAX_KEYWORDS]
        model, before, budget = self.model, self.encode(left), TOKENS_PER_KEYWORD * (len(words) + 1)
        near = torch.cat([self.similarities(words or ["."])[: len(words)], torch.zeros_like(self._directions[1])[None]])
        for row, word in zip(near, words, strict=False):
            row[self.encode(word)[0]] = 1
        rng, initial = random.Random(repr((options.seed, left, right))), STRENGTH
        if options.strength is not None:
            initial = options.strengths()[0]

        cache = model.body.cache(BEAMS, len(before) + self.ROOM, model.tokens)
        beams, x, steps = [Beam(tuple(range(len(words))), budget - len(words))], vectors(model, before), 0
        tick()
        while steps < self.ROOM and not beams[0].ended:
            start = len(before) + steps - x.shape[1]
            logits = model.head(model.extend(x, start, cache)[:, -1]).float().log_softmax(1)
            logits[[bool(beam.remaining) for beam in beams], model.size.end_of_text] = -torch.inf
            rows = torch.arange(len(beams), device=x.device).repeat_interleave(SAMPLES)
            shift = torch.stack([near[[*beam.remaining, -1]].amax(0) for beam in beams])
            strengths = torch.tensor([beam.strength(initial) for beam in beams], device=x.device, dtype=torch.float32)
            seeds = torch.tensor([rng.getrandbits(63) for _ in rows], device=x.device)
            drawn = kernels.sample(logits[rows], seeds, options.heat(), options.top_p, shift, strengths[rows], rows)
            grown = (
                self._grow(replace(beams[row], row=row), token, logits[row], words, budget)
                for row, token in zip(rows.tolist(), drawn.tolist(), strict=True)
            )
            beams = sorted({beam.tokens: beam for beam in grown}.values(), key=lambda beam: -beam.rank)[:BEAMS]
            filled = len(before) + steps
            cache[:, : len(beams), :filled] = cache[:, [beam.row for beam in beams], :filled]
            x, steps = vectors(model, [beam.tokens[-1] for beam in beams]).transpose(0, 1), steps + 1
            tick()
        text = self.tokenizer.decode([token for token in beams[0].tokens if token != model.size.end_of_text])
        flags = ["no GloVe vectors"] * (self._glove is None) + ["keyword missed"] * bool(beams[0].remaining)
        return Outcome(" ".join(self._through_keywords(text, words).split()), steps, flags)

    def _grow(self, beam: Beam, drawn: int, logits: Tensor, words: list[str], budget: int) -> Beam:
        if beam.ended:
            return beam
        pieces: tuple[int, ...] = beam.queued
        if not pieces:  # drawing a keyword's first piece writes the whole word, and so does running out of time
            begun = [
                k for k in beam.remaining if self.encode(words[k])[0] == drawn or beam.clock > max(beam.horizon, 1)
            ]
            pieces = tuple(self.encode(" " + words[begun[0]])) if begun else (drawn,)
        tokens, remaining = (*beam.tokens, pieces[0]), beam.remaining
        text = self.tokenizer.decode(list(tokens))
        if len(pieces) == 1 and text.split():
            remaining = tuple(k for k in remaining if self._stem(words[k]) != self._stem(_bare(text.split()[-1])))
        hit, finished = remaining != beam.remaining, not remaining and len(pieces) == 1
        over = (
            pieces[0] == self.model.size.end_of_text
            or len(tokens) >= budget
            or self._through_keywords(text, words) != text
        )
        return Beam(
            remaining, beam.horizon - beam.clock + 1 if hit else beam.horizon, 1 if hit else beam.clock + 1, tokens,
            pieces[1:], beam.log_probability + float(logits[pieces[0]]), finished and over, beam.row,
        )  # fmt: skip

    def _through_keywords(self, text: str, words: list[str]) -> str:
        """The fewest whole sentences that hold every keyword, or else the whole text."""
        end, wanted = 0, set(map(self._stem, words))
        while (boundary := first_boundary(text[end:], complete=False)) is not None:
            end += boundary
            if wanted <= {self._stem(_bare(word)) for word in text[:end].split()}:
                return text[:end]
        return text


def _bare(text: str) -> str:
    return text.strip().strip(string.punctuation).lower()
