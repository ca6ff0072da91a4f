"""The guided method's bonus, and its drafts. Both depend only on the tokens written so far."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

# Tuned on l10n dev.
SHARES = [0.2, 1.2]  # of a token's regret that is made up, for a token that begins a match and one that continues it
MARGINS = [1.0, 4.0, 5.0, 6.0]  # above that, by the tokens matched so far
FADE = [
    1.0,
    6.0,
    0.35,
]  # drops in log-probability at which the bonus starts to fade and is gone; the next token's share
RAMP = [0.05, 0.75]  # similarities at which the bonus begins, and is whole
DRAFTS = [2, 16]  # tokens proposed after a single match, and after a longer one


class Guide(NamedTuple):
    """A neighbor's tokens."""

    source: list[int]
    target: list[int]  # with its end
    similarity: float
    measured: bool = True  # False for a user's draft, which has no source of its own and gets the margins alone


class Reading(NamedTuple):
    """Of one token of a guide's target."""

    regret: float  # how far its logit is below the best, after the guide's own source
    drop: float  # how much lower its log-probability is after the input


def _ramp(x: float, low: float, high: float) -> float:
    return min(max((x - low) / (high - low), 0.0), 1.0)


class Bonus:
    """One sentence's. Places count through all its guides' targets."""

    def __init__(self, guides: Sequence[Guide], readings: Sequence[Reading], strength: float) -> None:
        self.tokens = [token for guide in guides for token in guide.target]
        self._owner = [i for i, guide in enumerate(guides) for _ in guide.target]
        self._firsts = list(accumulate((len(guide.target) for guide in guides), initial=0))
        self._trust, self._bonus = [], []
        for place, (regret, drop) in enumerate(readings):
            # An article or a word's first piece goes with what follows it.
            following = 0.0 if place + 1 in self._firsts else readings[place + 1].drop
            self._trust.append(1 - _ramp(max(drop, FADE[2] * following), FADE[0], FADE[1]))
            weight = strength * self._trust[-1] * _ramp(guides[self._owner[place]].similarity, RAMP[0], RAMP[1])
            regret *= guides[self._owner[place]].measured
            self._bonus.append([weight * (SHARES[matched > 0] * regret + x) for matched, x in enumerate(MARGINS)])
        self._matched = dict.fromkeys(self._firsts[:-1], 2)  # by place: the written tokens that lead up to it
        self._unused = list(range(len(self.tokens)))
        self._next = [*self._firsts]  # for each guide, the place after the last one taken

    def choose(self, favorite: int, gaps: list[float]) -> int:
        """`gaps` has how far each place's logit is below the favorite's."""
        bonus = self._bonus
        options = [(bonus[j][0] - gaps[j], -j) for j in self._unused if bonus[j][0] > gaps[j]]
        options += [(bonus[j][min(matched, len(MARGINS) - 1)] - gaps[j], -j) for j, matched in self._matched.items()]
        lead, place = max(options, default=(0.0, 0))
        return self.tokens[-place] if lead > 0 else favorite

    def advance(self, token: int) -> None:
        """Each place is used once, so that a bonus cannot make a loop."""
        matched = {j: self._matched.get(j, 0) for j in self._unused if self.tokens[j] == token}
        for guide in {self._owner[j] for j in matched}:
            own = (j for j in matched if self._owner[j] == guide)
            self._unused.remove(taken := max(own, key=lambda j: (matched[j], -abs(j - self._next[guide]))))
            self._next[guide] = taken + 1
        self._matched = {
            j + 1: n + 1 for j, n in matched.items() if j + 1 not in self._firsts and j + 1 in self._unused
        }

    def draft(self) -> list[int]:
        """What follows the longest match, as far as it is trusted."""
        start, matched = max(self._matched.items(), key=lambda item: (item[1], -item[0]), default=(0, 0))
        end = start
        while matched and end - start < DRAFTS[matched > 1] and end + 1 not in self._firsts and self._trust[end] > 0:
            end += 1
        return self.tokens[start:end]
