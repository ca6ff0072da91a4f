"""Exact TF-IDF search beside bm25s with Numba: the top ten for one query, tokenization included."""

import functools
import random

import pytest

from inweave.retrieval.tfidf import TfidfIndex
from inweave.retrieval.words import terms

QUERIES = 2000


def varied(sentences, count, seed):
    """Sentences made by joining halves of the given ones, with a word in eight replaced from a Zipfian vocabulary."""
    rng, split = random.Random(seed), [sentence.split() for sentence in sentences]
    texts = []
    for _ in range(count):
        a, b = rng.choice(split), rng.choice(split)
        words = a[: (len(a) + 1) // 2] + b[(len(b) + 1) // 2 :]
        texts.append(
            " ".join(word if rng.random() > 1 / 8 else f"term{int(200_000 ** rng.random())}" for word in words)
        )
    return texts


def zipfian(count):
    """Sentences of 3 to 20 invented words with a natural spread of frequencies, for when there is no real text."""
    rng = random.Random(0)
    return [" ".join(f"word{int(30_000 ** rng.random())}" for _ in range(rng.randint(3, 20))) for _ in range(count)]


@pytest.fixture(scope="module")
def corpus(memory_pairs, pairs, option):
    """The sources and queries of the memory itself, or of a synthetic one of some size."""
    sources, queries = [text for text, _ in memory_pairs], [text for text, _ in pairs]

    @functools.lru_cache(1)
    def make(size):
        if size is None:
            return sources, (queries * QUERIES)[:QUERIES]
        if option("--data"):
            return varied(sources, size, 0), queries[:QUERIES]
        invented = zipfian(100_000)
        return varied(invented, size, 0), varied(invented, QUERIES, 1)

    return make


def ours(sources):
    index = TfidfIndex.build(sources)
    return lambda query: [document for document, _ in index.search(terms(query), 10)]


def theirs(sources):
    """With its own tokenizer and stop words, which is its fastest setting."""
    bm25s = pytest.importorskip("bm25s")
    tokenizer, retriever = bm25s.tokenization.Tokenizer(stopwords="en"), bm25s.BM25(backend="numba")
    retriever.index(tokenizer.tokenize(sources, return_as="tuple", show_progress=False), show_progress=False)

    def search(query):
        tokens = tokenizer.tokenize([query], update_vocab=False, show_progress=False)
        return retriever.retrieve(tokens, k=10, show_progress=False, n_threads=1).documents[0].tolist()

    return search


def plain(sources):
    """The same vectors as a sparse product and a partial sort, which is how such a search is usually written."""
    sparse, arrays = pytest.importorskip("scipy.sparse"), TfidfIndex.build(sources).arrays
    ids, entries = {term: i for i, term in enumerate(arrays["terms"].tobytes().decode().split("\n"))}, arrays["rows"]
    vectors = sparse.csr_array((entries.view("f4")[1::2], entries.view("i4")[::2], arrays["row_starts"])).T.tocsr()

    def search(query):
        known = [ids[term] for term in terms(query) if term in ids]
        scores = (
            sparse.csr_array((arrays["idf"].view("f8")[known].astype("f4"), known, [0, len(known)]), (1, len(ids)))
            @ vectors
        )
        return scores.indices[scores.data.argpartition(-10)[-10:] if scores.nnz > 10 else slice(None)].tolist()

    return search


@pytest.mark.parametrize("name", ["tfidf", "bm25s", "scipy"])
@pytest.mark.parametrize("size", [None, 475_000], ids=["memory", "475000"])
def test_search(measure, corpus, size, name):
    sources, queries = corpus(size)
    search = {"tfidf": ours, "bm25s": theirs, "scipy": plain}[name](sources)
    longest = max(sources[:100], key=len)
    assert longest in [sources[document] for document in search(longest)]
    group = f"search {size} pairs" if size else "search the memory"
    about = {
        "device": "cpu",
        "backend": "scipy" if name == "scipy" else "numba",
        "precision": "float32",
        "pairs": len(sources),
        "synthetic": bool(size),
        **({"versus": "tfidf"} if name == "bm25s" else {}),
    }
    measure(search, group, name, inputs=queries[:200] if name == "scipy" else queries, warmup=200, **about)


@pytest.mark.parametrize("size", [125_000, 250_000, 500_000, 1_000_000])
def test_build(measure, corpus, option, size):
    if not option("--full"):
        pytest.skip("give --full")
    sources, _ = corpus(size)
    TfidfIndex.build(sources[:10])
    (index,) = measure(
        lambda: TfidfIndex.build(sources), "build an index", f"{size} pairs", rounds=1, warmup=0, device="cpu"
    )
    assert index.search(terms(sources[-1]), 1)[0][1] > 0.999
    measure.note(pairs=size, index_bytes=sum(array.nbytes for array in index.arrays.values()))
