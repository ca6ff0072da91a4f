"""COLD (Qin et al. 2022): Langevin dynamics on logits, with the settings of its authors' abductive script."""

import torch
import torch.nn.functional as F
from torch import Tensor

from inweave.decoders.baseline import Baseline, Outcome, Tick, stopped_early
from inweave.decoders.keywords import keywords
from inweave.decoders.options import Options
from inweave.decoders.sentences import split_sentences
from inweave.decoders.soft import future_loss, soft, unroll, vectors
from inweave.errors import InweaveError
from inweave.models.causal import CausalLM
from inweave.models.language import LanguageModel

UPDATES = 1999  # the script's two-thousandth iteration changes nothing
CHAINS, LENGTH, WRITTEN, TOP = 16, 10, 40, 2
SEED = 12
FLUENCY, REVERSE, FUTURE, KEYWORDS = 0.3, 0.2, 0.5, 0.025
_NOISE = ((50, 1.0), (500, 0.5), (1000, 0.1), (1500, 0.05))


class Energy:
    """One story's objective. It remembers which tokens the last evaluation allowed."""

    def __init__(
        self,
        model: CausalLM,
        reverse: CausalLM | None,
        left: list[int],
        future: list[int],
        words: list[int],
        rng: torch.Generator,
    ) -> None:
        self._model, self._reverse, self._left, self._future, self._rng = model, reverse, left, future, rng
        self._words = torch.tensor(words, dtype=torch.long, device=model.tokens.device)
        self._allowed: Tensor | None = None
        with torch.no_grad():
            self._cache = model.body.cache(CHAINS, len(left) + LENGTH, model.tokens)
            self._opening = model.extend(vectors(model, left, CHAINS), 0, self._cache)[:, -1:]

    def allowed(self, logits: Tensor) -> Tensor:
        """The model's likeliest tokens, and the keywords'."""
        mask = torch.zeros_like(logits, dtype=torch.bool).scatter_(-1, logits.topk(TOP).indices, True)
        return mask.index_fill_(-1, self._words, True)

    @torch.no_grad()
    def _left_to_right(self, y: Tensor) -> Tensor:
        y = y if self._allowed is None else y.masked_fill(~self._allowed, -1e10)
        hidden = self._model.extend(soft(self._model, y[:, :-1], 0.001), len(self._left), self._cache)
        logits = self._model.head(torch.cat([self._opening, hidden], 1)).float()
        self._allowed = self.allowed(logits)
        return logits.masked_fill_(~self._allowed, -torch.inf).softmax(2)

    @torch.no_grad()
    def _right_to_left(self, y: Tensor, reverse: CausalLM) -> Tensor:
        size = y.shape[2]
        offset = int(reverse.size.vocabulary > size)  # the published model's ids are GPT-2's plus one
        middle = (y[:, 1:] / 1e-5).softmax(2).to(reverse.tokens.dtype) @ reverse.tokens[offset : offset + size]
        x = torch.cat([middle, vectors(reverse, [token + offset for token in self._future], len(y))], 1).flip(1)
        logits = reverse.head(reverse.extend(x, 0)[:, -LENGTH:]).flip(1)[..., offset : offset + size].float()
        return (logits - 1e4 * F.pad(logits[:, 1:].softmax(2), (0, 0, 0, 1))).softmax(2)

    def __call__(self, y: Tensor) -> Tensor:
        """[chains], for logits [chains, LENGTH, vocabulary]."""
        log_chances = y.log_softmax(2)
        wanted = FLUENCY * self._left_to_right(y)
        if self._reverse is not None:
            wanted += REVERSE * self._right_to_left(y, self._reverse)
        energy = -(wanted * log_chances).sum(2).mean(1)

        sharpened = y + (y / 0.3 - y).detach()
        before = torch.cat([vectors(self._model, self._left[-1:], len(y)), soft(self._model, sharpened, 1)], 1)
        energy = energy + FUTURE * future_loss(self._model, before, self._future)
        if len(self._words):
            hits = log_chances[..., self._words].clamp(min=-20)
            gumbel = -torch.empty(hits.shape, device=y.device).exponential_(generator=self._rng).log()
            energy = energy - KEYWORDS * ((hits + gumbel).softmax(1) * hits).sum(1).mean(1)
        return energy


class Cold(Baseline):
    ROOM = WRITTEN + 2

    def __init__(self, language: LanguageModel, reverse: CausalLM | None = None) -> None:
        super().__init__(language)
        if reverse is not None and reverse.size.vocabulary < self.model.size.vocabulary:
            raise InweaveError("the right-to-left model has a smaller vocabulary than the model")
        self._reverse = reverse

    @torch.no_grad()
    def infill(self, left: str, right: str, options: Options, tick: Tick) -> Outcome:
        model, before, iterations = self.model, self.encode(left), options.iterations or UPDATES
        rng = torch.Generator(model.tokens.device).manual_seed((SEED + options.seed) % 2**63)
        start = unroll(model, vectors(model, before), LENGTH, lambda _, own: own, lambda row: soft(model, row, 1))
        words = [token for word in keywords(right) for token in self.encode(" " + word)]
        energy = Energy(model, self._reverse, before, self.encode(" " + right), words, rng)
        y = start.repeat(CHAINS, 1, 1).requires_grad_()
        optimizer, noise = torch.optim.Adam([y], lr=0.1, fused=True), torch.empty_like(y)
        tick()
        for iteration in range(iterations):
            optimizer.zero_grad()
            with torch.enable_grad():
                energy(y).mean().backward()
            optimizer.step()
            y += noise.normal_(0, next((size for end, size in _NOISE if iteration < end), 0.01), generator=rng)
            tick()

        def discretize(step: int, own: Tensor) -> Tensor:
            return y[:, step].masked_fill(~energy.allowed(own), -torch.inf).argmax(1)

        chosen = unroll(model, vectors(model, before, CHAINS), LENGTH, discretize, model.tokens.__getitem__)
        rest = unroll(
            model, model.tokens[chosen], WRITTEN - LENGTH, lambda _, own: own.argmax(1), model.tokens.__getitem__
        )
        middles = dict.fromkeys(self._whole_sentences(tokens) for tokens in torch.cat([chosen, rest], 1).tolist())
        fluent = sorted(middles, key=lambda middle: self._surprise(f"{left} {middle} {right}"))[:5]
        flags = ["no right-to-left model"] * (self._reverse is None) + stopped_early(iterations, UPDATES)
        return Outcome(min(fluent, key=lambda middle: self._surprise(f"{middle} {right}")), iterations, flags)

    def _whole_sentences(self, tokens: list[int]) -> str:
        words: list[str] = []
        for sentence in split_sentences(self.tokenizer.decode(tokens)):
            words += sentence.split() if len(words) < 10 else []
        return " ".join(words)

    def _surprise(self, text: str) -> float:
        """The logarithm of the perplexity."""
        tokens = self.encode(text)[: self.model.size.max_length]
        return float(future_loss(self.model, vectors(self.model, tokens[:1]), tokens[1:])) if tokens[1:] else torch.inf
