"""The ranked method: several steered candidates for each sentence, and a choice among them."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from inweave.decoders import exemplars, merits
from inweave.decoders.candidates import Candidate, Steering, bans
from inweave.decoders.keywords import keywords
from inweave.decoders.options import Options
from inweave.decoders.overlap import overlap, repetition
from inweave.decoders.sampler import shifts_toward, write
from inweave.decoders.sentences import join_sentences, space_before
from inweave.formats.stories import Exemplar
from inweave.kernels.stages import stage
from inweave.models.language import LanguageModel

WINDOW = 48  # tokens in a sentence; half as many where examples show short ones
RIGHT_TOKENS = 48  # of the right text that steer and rank
MAX_KEYWORDS = 12
_ROUNDS = 3  # of sampling, while too few candidates are free of faults
_SHORT = 200  # characters of a side that examples can stand for


@dataclass(frozen=True)
class Recipe:
    """Tuned on ART dev and ROCStories dev. The switches are for ablations."""

    samples: int = 12
    finalists: int = 6  # that the model reads again, with the right text after them
    temperature: float = 0.7
    strength: float = 3.0  # λ with examples; twice that without
    fluency: float = 8.0  # the weights beside the right text's log-probability
    agreement: float = 50.0
    copying: float = 0.1
    centered: bool = True
    keywords: bool = True
    examples: bool = True
    ending: bool = True  # the prompt shows the right text
    bans: bool = True


class Gap(NamedTuple):
    left: str  # it may end in line breaks, and be empty
    right: str
    phrase: bool = False  # it ends inside a sentence
    inside: bool = False  # it begins inside one


class Middle(NamedTuple):
    sentences: tuple[str, ...] = ()
    score: float = 0.0
    tokens: tuple[int, ...] = ()
    flags: tuple[str, ...] = ()


class _Style(NamedTuple):
    """Examples, as the tokens that open a prompt for writing and one for judging."""

    writing: list[int]
    judging: list[int]
    text: str
    names: frozenset[str]


@dataclass
class _Story:
    gap: Gap
    right: list[int]
    style: _Style | None = None
    cosines: Sequence[Tensor] = ()
    middles: list[Middle] = field(default_factory=lambda: [Middle()])
    steps: int = 0


@dataclass
class _Search:
    """For the next sentence of one middle."""

    story: _Story
    middle: Middle
    candidates: list[Candidate] = field(default_factory=list)
    faults: dict[str, list[str]] = field(default_factory=dict)  # by distinct text

    @property
    def left(self) -> str:
        left, written = self.story.gap.left, join_sentences(self.middle.sentences)
        return left + space_before(written) * bool(written and left[-1:].strip()) + written


class Ranked:
    def __init__(
        self, model: LanguageModel, examples: Sequence[Exemplar] | None = None, recipe: Recipe | None = None
    ) -> None:
        """The user's `examples` are always shown, and an empty list means none."""
        self.model, self.recipe, self._chosen = model, recipe or Recipe(), examples is not None
        sets = [exemplars.STORIES, exemplars.PROSE] if examples is None else [examples] * bool(examples)
        self._styles = [self._style(own) for own in sets if self.recipe.examples]

    def _style(self, examples: Sequence[Exemplar]) -> _Style:
        told = exemplars.told(examples)
        writing = exemplars.answered(examples) if self.recipe.ending else told
        return _Style(self._prompt(writing), self._prompt(told), told, merits.names_in(examples))

    def _prompt(self, text: str) -> list[int]:
        """Line breaks at the end are tokenized as they are before a word."""
        return self.model.encode(text + "A")[:-1] if text.endswith("\n") else self.model.encode(text)

    def room(self, sentences: int) -> int:
        """Positions that it needs beyond the left text."""
        shown = max((len(style.writing) + 16 for style in self._styles), default=0) * self._chosen
        return shown + WINDOW * sentences + RIGHT_TOKENS

    @cached_property
    def _bans(self) -> Tensor:
        return bans(self.model) if self.recipe.bans else torch.zeros_like(bans(self.model))

    @torch.inference_mode()
    def fill(self, gaps: Sequence[Gap], options: Options) -> list[tuple[list[Middle], int]]:
        """For each gap: its middles, best first, and the number of tokens sampled."""
        model, recipe = self.model, self.recipe
        model.reader.begin([prompt for style in self._styles for prompt in style[:2]])
        stories = [_Story(gap, model.encode_right(gap.right)[:RIGHT_TOKENS]) for gap in gaps]
        with stage("examples"):
            self._choose_styles(stories, options)
        self._aim(stories)
        strengths = options.strengths(recipe.strength, (recipe.strength / 3, recipe.strength))
        for index, strength in enumerate(strengths):
            searches = [_Search(story, middle) for story in stories for middle in story.middles]
            wanted, share = 1 if index else options.candidates, (index + 1) / len(strengths)
            self._sample(searches, strength, wanted, share == 1, options)
            for story in stories:
                story.middles = []
            with stage("rank"):
                for search, middles in zip(searches, self._rank(searches, wanted, share), strict=True):
                    search.story.middles += middles
        return [(sorted(story.middles, key=lambda x: (len(x.flags), -x.score)), story.steps) for story in stories]

    def _choose_styles(self, stories: Sequence[_Story], options: Options) -> None:
        """Examples suit single short sentences. Of ours, those are taken after which the two sides are likeliest."""
        needed = max((len(style.writing) for style in self._styles), default=0) + self.room(options.sentences) + _SHORT
        fitting = [x for x in stories if self._chosen or (_is_short(x.gap) and needed <= self.model.reader.max_length)]
        fitting = [story for story in fitting if not (story.gap.phrase or story.gap.inside)]
        if len(self._styles) < 2:
            for story in fitting if self._styles else ():
                story.style = self._styles[0]
            return
        questions = [
            (prompt, self.model.encode_next(text, after="\n"))
            for story in fitting
            for style in self._styles
            for prompt, text in ((style.judging, story.gap.left), (style.writing, self._opening(story)))
        ]
        read = self.model.log_probabilities([a + b for a, b in questions], [len(b) for _, b in questions])
        scores = iter(map(sum, read))
        for story in fitting:
            story.style = max(((next(scores) + next(scores), style) for style in self._styles), key=lambda x: x[0])[1]

    def _opening(self, story: _Story) -> str:
        right = self.model.decode(story.right).strip()
        return exemplars.ending(right) if self.recipe.ending else right

    def _aim(self, stories: Sequence[_Story]) -> None:
        model, groups = self.model, []
        for story in stories:
            found = keywords(re.split(r"(?<=\w\w[.!?])\s+(?=[A-Z])", model.decode(story.right).strip())[0])
            own = [model.encode_right(word) for word in found[:MAX_KEYWORDS]]
            groups.append(own if self.recipe.keywords else [story.right] * bool(story.right))
        directions = model.centered_directions if self.recipe.centered else model.directions
        rows = iter(shifts_toward(directions, [tokens for group in groups for tokens in group]))
        for story, group in zip(stories, groups, strict=True):
            story.cosines = [next(rows) for _ in group]

    def _context(self, search: _Search, writing: bool) -> list[int]:
        model, style, left = self.model, search.story.style, search.left
        if style is None:
            return self._prompt(left) or [max(model.reader.end_of_text, 0)]
        left = left.strip() + "." * left[-1:].isalnum()
        text = (
            exemplars.question(left, model.decode(search.story.right).strip())
            if writing and self.recipe.ending
            else left
        )
        return (style.writing if writing else style.judging) + model.encode_next(text, after="\n")

    def _sample(self, searches: Sequence[_Search], strength: float, wanted: int, last: bool, options: Options) -> None:
        temperature = options.heat(self.recipe.temperature)
        count = max(self.recipe.samples, 2 * wanted * (wanted > 1)) if temperature else 1
        for _ in range(min(_ROUNDS, options.tries) if temperature else 1):
            for search in searches:
                story, prompt = search.story, self._context(search, writing=True)
                doubled = options.strength is None and not (story.style and self.recipe.ending)
                steering = Steering(story.cosines, self._bans, strength * (1 + doubled), self.recipe.keywords)
                window = WINDOW // 2 if story.style and not self._chosen else WINDOW
                for i in range(len(search.candidates), len(search.candidates) + count):
                    rng = random.Random(repr((options.seed, story.gap, search.middle.sentences, i)))
                    size = (1 + i % 6) * (story.gap.phrase and last)
                    search.candidates.append(Candidate(self.model, prompt, steering, window, rng, size))
            write(self.model, [x for search in searches for x in search.candidates], temperature, options.top_p)
            for search in searches:
                search.story.steps += sum(candidate.steps for candidate in search.candidates[-count:])
                search.faults.update((x.text, _faults(x, search)) for x in search.candidates[-count:])
            searches = [search for search in searches if sum(not x for x in search.faults.values()) < wanted]

    def _rank(self, searches: Sequence[_Search], wanted: int, share: float) -> list[list[Middle]]:
        """The right text counts by the `share` of the middle that has been written."""
        recipe, finalists, texts, counts = self.recipe, [], [], []
        for search in searches:
            agreement, distinct = (
                merits.agreement([x.text for x in search.candidates]),
                {x.text: x for x in search.candidates},
            )
            gap, context = search.story.gap, self._context(search, writing=False)
            weight = recipe.agreement * (not gap.phrase)  # a phrase's candidates differ in length by design
            prior = {x: weight * agreement[x] - recipe.copying * overlap(x, search.left, gap.right) for x in distinct}
            order = sorted(distinct, key=lambda text: (len(search.faults[text]), -prior[text]))
            order = [text for text in order if not search.faults[text]] or order[:1]
            finalists.append(
                [(distinct[x], prior[x]) for x in order[: None if gap.phrase else max(recipe.finalists, wanted)]]
            )
            for candidate, _ in finalists[-1]:
                texts.append(context + candidate.written + search.story.right)
                counts.append(len(texts[-1]) - len(context))
        scores, results = iter(self.model.log_probabilities(texts, counts)), []
        for search, own in zip(searches, finalists, strict=True):
            middles, before = [], search.middle
            for candidate, prior_score in own:
                read, size = next(scores), len(candidate.written)
                fluency = sum(read[:size]) / 2 if search.story.gap.phrase else recipe.fluency * fmean(read[:size])
                score = before.score + prior_score + fluency + share * sum(read[size:])
                flags = tuple(dict.fromkeys([*before.flags, *search.faults[candidate.text]]))
                middles.append(
                    Middle((*before.sentences, candidate.text), score, (*before.tokens, *candidate.written), flags)
                )
            results.append(sorted(middles, key=lambda middle: -middle.score)[:wanted])
        return results


def _is_short(gap: Gap) -> bool:
    """One or two short sentences on each side, in the Latin alphabet."""
    sides = gap.left, gap.right
    plain = all(
        0 < len(x.strip()) <= _SHORT and "\n" not in x and len(re.findall(r"\w\w\w[.!?] ", x)) < 2 for x in sides
    )
    return plain and sum(not x.isascii() for x in gap.left + gap.right if x.isalpha()) < 3


def _faults(candidate: Candidate, search: _Search) -> list[str]:
    gap, style, text = search.story.gap, search.story.style, candidate.text
    faults = {
        "unfinished": not candidate.ended,
        "copies the input": merits.copies(text, search.left, gap.right),
        "repeats itself": repetition(text) > 0,
        "copies an example": bool(style and merits.leaks(text, f"{search.left} {gap.right}", style.text, style.names)),
        "no sentence": not (gap.phrase or gap.inside) and text[:1] in ",.!?",
        "broken character": "\ufffd" in text,
    }
    return [name for name, found in faults.items() if found]
