import random

import pytest


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A parallel file in which each word has one translation and sentences have near twins."""
    rng = random.Random(0)
    words = {f"{a}{b}": f"{b}{a}n" for a in ("ka", "mo", "su", "te") for b in ("li", "ra", "po", "ve", "di")}
    lines = set()
    for _ in range(120):
        base = rng.choices(list(words), k=rng.randint(5, 8))
        for _ in range(5):
            base[rng.randrange(len(base))] = rng.choice(list(words))
            lines.add(f"{' '.join(base)}\t{' '.join(map(words.get, base))}\n")
    path = tmp_path_factory.mktemp("toy") / "pairs.tsv"
    path.write_text("".join(sorted(lines)))
    return path
