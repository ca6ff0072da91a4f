"""A translation memory: sentence pairs, and the ways to find the nearest."""

import random
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from inweave.errors import InweaveError, check_text
from inweave.files import remove_partials
from inweave.formats import languages
from inweave.formats.parallel import DEFAULT_LANGUAGES, MAX_CHARACTERS, Pair, read_pairs, read_with_languages
from inweave.retrieval import sentvec, store, words
from inweave.retrieval.strings import Strings
from inweave.retrieval.tfidf import TfidfIndex

MAX_PAIRS = 20_000_000
MAX_MATCHES = 10_000
SHORTLIST = 10  # TF-IDF hits that a reranker looks at

_RERANKERS = {
    "tfidf-edit": words.edit_similarity,
    "tfidf-lcs": words.longest_substring,
    "tfidf-subsequence": words.longest_subsequence,
}
RETRIEVERS = (*_RERANKERS, "tfidf", "sentvec", "random")
DEFAULT_RETRIEVER = RETRIEVERS[0]


class Match(NamedTuple):
    source: str
    target: str
    score: float  # the retriever's own measure


def check_retriever(name: str) -> str:
    if name not in RETRIEVERS and not name.startswith("sentvec:"):
        raise InweaveError(f"unknown retriever {name!r}: choose from {', '.join(RETRIEVERS)} or sentvec:MODEL")
    return name


class Memory:
    """Pairs in the order they were added, without repeats. Make one with `build`, `from_files` or `load`."""

    def __init__(
        self,
        sources: Strings,
        targets: Strings,
        index: TfidfIndex,
        src: str,
        tgt: str,
        skipped: int = 0,
        folder: Path | None = None,
    ) -> None:
        self._sources, self._targets, self._index, self._folder = sources, targets, index, folder
        self.src, self.tgt, self.skipped = src, tgt, skipped
        self._vectors: dict[str, sentvec.VectorIndex] = {}

    @classmethod
    def build(cls, pairs: Iterable[Pair], src: str = "en", tgt: str = "de") -> "Memory":
        """Index pairs. Repeats and pairs with an empty side are counted in `skipped`; a repeat counts as newest."""
        src, tgt = languages.check_code(src), languages.check_code(tgt)
        units = [(source.strip(), target.strip()) for source, target in pairs]
        kept = [pair for pair in dict.fromkeys(reversed(units)) if all(pair)][::-1]
        if len(kept) > MAX_PAIRS:
            raise InweaveError(f"{len(kept):,} pairs are more than a memory's limit of {MAX_PAIRS:,}")
        sources, targets = [source for source, _ in kept], [target for _, target in kept]
        index = TfidfIndex.build(sources)
        return cls(Strings.pack(sources), Strings.pack(targets), index, src, tgt, len(units) - len(kept))

    @classmethod
    def from_files(
        cls,
        paths: Sequence[str | Path],
        src: str | None = None,
        tgt: str | None = None,
        default: Pair = DEFAULT_LANGUAGES,
    ) -> "Memory":
        """Index parallel files. A language not given is the one that they state, or else the default's."""
        pairs, src, tgt = read_with_languages([Path(path) for path in paths], src, tgt, default)
        memory = cls.build(pairs, src, tgt)
        if not memory:
            cause = f"; {memory.skipped} units have no approved translation from {src} to {tgt}" * bool(memory.skipped)
            raise InweaveError(f"{', '.join(map(str, paths))}: no sentence pairs found{cause}")
        return memory

    @classmethod
    def load(cls, path: str | Path, src: str | None = None, tgt: str | None = None) -> "Memory":
        """Open a saved memory's folder, or index one parallel file as `from_files` does."""
        path = Path(path)
        if not path.exists():
            raise InweaveError(f"{path}: no such memory or file")
        if not path.is_dir():
            return cls.from_files([path], src, tgt)
        if not (path / store.FILE).is_file():
            raise InweaveError(f"{path}: not a memory; make one with `inweave memory build`")
        groups, about = store.read(path / store.FILE)
        sides = Strings(groups["source"]), Strings(groups["target"])
        return cls(*sides, TfidfIndex(groups["tfidf"]), about["src"], about["tgt"], about["skipped"], path)

    def save(self, folder: str | Path) -> None:
        """Write the memory, replacing the folder's earlier one in a single step."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        groups = {"source": self._sources.arrays, "target": self._targets.arrays, "tfidf": self._index.arrays}
        with _lock(folder):
            remove_partials(folder / store.FILE)
            store.write(folder / store.FILE, groups, {"src": self.src, "tgt": self.tgt, "skipped": self.skipped})

    def export(self, path: str | Path) -> None:
        """Write the pairs as TMX 1.4."""
        from inweave.formats import tmx

        tmx.write(Path(path), self, self.src, self.tgt)

    def extended(self, pairs: Iterable[Pair]) -> "Memory":
        """A new memory with these pairs added."""
        memory = Memory.build([*self, *pairs], self.src, self.tgt)
        memory.skipped += self.skipped
        return memory

    @classmethod
    def add_files(cls, folder: str | Path, paths: Sequence[str | Path]) -> "Memory":
        """Add files to a saved memory. Concurrent additions take turns."""
        folder = Path(folder)
        if not (folder / store.FILE).is_file():
            raise InweaveError(f"{folder}: not a memory; make one with `inweave memory build`")
        with _lock(folder):
            old = cls.load(folder)
            memory = old.extended(read_pairs([Path(path) for path in paths], old.src, old.tgt))
            memory.save(folder)
        return memory

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[Pair]:
        return zip(self._sources, self._targets, strict=True)

    def sample(self, size: int) -> list[Pair]:
        """About so many pairs, evenly spaced."""
        return [(self._sources[i], self._targets[i]) for i in range(0, len(self), max(len(self) // size, 1))]

    @cached_property
    def reversed(self) -> "Memory":
        """The same pairs from target to source. Searching it with a reference is the paper's ORACLE query."""
        return Memory(self._targets, self._sources, TfidfIndex.build(self._targets), self.tgt, self.src)

    def exact(self, text: str) -> Match | None:
        """The newest pair whose source is `text`."""
        found = self._sources.find(text.strip())
        return Match(self._sources[found[-1]], self._targets[found[-1]], 1.0) if found else None

    def search(
        self, text: str, k: int = 5, retriever: str = DEFAULT_RETRIEVER, without: str | None = None
    ) -> list[Match]:
        """Up to k real hits, best first, leaving out the pairs whose source is `without`."""
        check_text(text, "the query")
        if not 1 <= k <= MAX_MATCHES:
            raise InweaveError(f"the number of matches must be from 1 to {MAX_MATCHES:,}, not {k}")
        if len(text) > MAX_CHARACTERS:
            raise InweaveError(f"the query is longer than {MAX_CHARACTERS:,} characters")
        rerank = _RERANKERS.get(check_retriever(retriever))
        banned = () if without is None else self._sources.find(without)
        wanted = max(k, SHORTLIST) if rerank else k
        hits = [hit for hit in self._hits(text, wanted + len(banned), retriever) if hit[0] not in banned]
        matches = [Match(self._sources[i], self._targets[i], score) for i, score in hits[:wanted]]
        if rerank is None:
            return matches
        query = words.words(text)
        matches = [Match(source, target, rerank(query, words.words(source))) for source, target, _ in matches]
        return sorted(matches, key=lambda match: (-match.score, match.source != text))[:k]

    def _hits(self, text: str, k: int, retriever: str) -> list[tuple[int, float]]:
        if not self:
            return []
        if retriever.startswith("tfidf"):
            return self._index.search(words.terms(text), k)
        if retriever == "random":  # seeded by the query, so that a run repeats
            return [(i, 0.0) for i in random.Random(text).sample(range(len(self)), min(k, len(self)))]
        encoder = retriever.partition(":")[2] or sentvec.ENCODER
        if encoder not in self._vectors:
            cache = self._folder and self._folder / "sentvec.safetensors"
            self._vectors[encoder] = sentvec.VectorIndex(self._sources, encoder, cache)
        return self._vectors[encoder].search(text, k)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder.resolve() / ".lock", is_singleton=True)
