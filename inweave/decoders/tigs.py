"""TIGS (Liu et al. 2019) on a causal LM: a gradient step on one blank's vector proposes words for it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from inweave.decoders.baseline import Baseline, Outcome, Tick
from inweave.decoders.options import Options
from inweave.decoders.r2t import WINDOW, write_stories
from inweave.decoders.soft import vectors

SWEEPS, QUIET_SWEEPS = 10, 2  # at most; unchanged ones that end the search
CANDIDATES, BEAM = 100, 5
RATE, MOMENTUM = 30.0, 0.9  # of 1, 10, 30, 100 and 1,000, this rate gained the most on twelve blanks of ART dev
_AT_ONCE = 26  # candidates in one pass, which bounds the memory of their logits


class Tigs(Baseline):
    ROOM = WINDOW

    def _losses(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        logits = self.model.head(hidden).float()
        return F.cross_entropy(logits.flatten(0, 1), tokens.flatten(), reduction="none").view_as(tokens)

    def blanks(self, left: list[int], right: list[int], options: Options) -> list[int]:
        """As many tokens as a left-only sentence has, by beam search."""
        (writer,) = write_stories(self.language, [(left, right)], options, guided=False)
        beams, scores = torch.tensor([left], device=self.model.tokens.device), self.model.tokens.new_zeros(1, 1)
        for _ in range(max(len(writer.written), 1)):
            gains = self.model.head(self.model.extend(self.model.tokens[beams], 0)[:, -1]).float().log_softmax(1)
            gains[:, self.model.size.end_of_text] = -torch.inf
            scores, best = (scores.view(-1, 1) + gains).flatten().topk(BEAM)
            beams = torch.cat([beams[best // gains.shape[1]], best[:, None] % gains.shape[1]], 1)
        return beams[0, len(left) :].tolist()

    def gradient(self, free: Tensor, tokens: Tensor) -> Tensor:
        """Of the sequence's mean loss, with free vectors as inputs and the current words as targets."""
        with torch.enable_grad():
            x = free.detach().requires_grad_()
            return torch.autograd.grad(self._losses(self.model.extend(x[None, :-1], 0), tokens[None, 1:]).mean(), x)[0]

    def best_word(self, vector: Tensor, tokens: Tensor, place: int) -> int:
        """Among the vector's nearest words and the current one, that which makes the whole sequence likeliest."""
        model = self.model
        distances = torch.cdist(vector[None].float(), model.tokens.float())[0]
        distances[[model.size.end_of_text, int(tokens[place])]] = torch.inf
        words = torch.cat([tokens[place : place + 1], distances.topk(CANDIDATES, largest=False).indices])
        cache = model.body.cache(_AT_ONCE, len(tokens), model.tokens)
        before = model.extend(model.tokens[tokens[None, :place]], 0, cache)[0, -1]
        cache[:, 1:, :place] = cache[:, :1, :place]  # what precedes the blank is computed once
        rests = torch.cat([words[:, None], tokens[place + 1 :].expand(len(words), -1)], 1).split(_AT_ONCE)
        losses = [self._losses(model.extend(model.tokens[x[:, :-1]], place, cache), x[:, 1:]).sum(1) for x in rests]
        return int(words[(torch.cat(losses) - model.head(before).float()[words]).argmin()])

    @torch.no_grad()
    def infill(self, left: str, right: str, options: Options, tick: Tick) -> Outcome:
        """An iteration is one visit to a blank."""
        before, after = self.encode(left), self.encode(" " + right)
        start = before + self.blanks(before, after, options) + after
        tokens, free = torch.tensor(start, device=self.model.tokens.device), vectors(self.model, start)[0].clone()
        velocity, places = torch.zeros_like(free), range(len(before), len(start) - len(after))
        visits, quiet, changed, flags = 0, 0, False, []
        tick()
        while visits < SWEEPS * len(places) and quiet < QUIET_SWEEPS:
            if visits == options.iterations:
                flags.append(f"stopped after {visits} iterations")
                break
            place = places[visits % len(places)]
            gradient = self.gradient(free, tokens)[place]
            velocity[place] = MOMENTUM * velocity[place] + gradient
            free[place] -= RATE * (gradient + MOMENTUM * velocity[place])
            if (word := self.best_word(free[place], tokens, place)) != tokens[place]:
                tokens[place], free[place], changed = word, self.model.tokens[word], True
            if place == places[-1]:
                quiet, changed = 0 if changed else quiet + 1, False
            visits += 1
            tick()
        return Outcome(
            " ".join(self.tokenizer.decode(tokens[places.start : places.stop].tolist()).split()), visits, flags
        )
