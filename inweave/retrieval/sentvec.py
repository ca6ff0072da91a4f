"""Exact search by the cosine of sentence vectors."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from inweave.errors import InweaveError, require
from inweave.retrieval import store
from inweave.retrieval.strings import Strings

ENCODER = "sentence-transformers/distiluse-base-multilingual-cased-v1"  # the paper's


class VectorIndex:
    """Encodes `texts` once; the vectors are kept in `cache` for as long as texts and encoder stay the same."""

    def __init__(self, texts: Strings, encoder: str, cache: Path | None) -> None:
        library, faiss = require("sentence_transformers", "sentvec"), require("faiss", "sentvec")
        try:
            self._encoder = library.SentenceTransformer(encoder)
        except (OSError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise InweaveError(f"cannot load the sentence encoder {encoder}: {cause}") from None
        vectors = self._vectors(texts, encoder, cache)
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        if faiss.get_num_gpus():
            self._index = faiss.index_cpu_to_all_gpus(self._index)
        self._index.add(vectors)

    def _encode(self, texts: list[str]) -> np.ndarray:
        return self._encoder.encode(texts, batch_size=128, normalize_embeddings=True, show_progress_bar=False)

    def _vectors(self, texts: Strings, encoder: str, cache: Path | None) -> np.ndarray:
        digest = hashlib.sha256(encoder.encode())
        digest.update(texts.arrays["bytes"].data)
        digest.update(texts.arrays["ends"].data)
        if cache is not None:
            with suppress(OSError, InweaveError):
                groups, description = store.read(cache)
                if description["digest"] == digest.hexdigest():
                    return groups["sentences"]["vectors"]
        vectors = self._encode(list(texts))
        if cache is not None:
            with suppress(OSError):  # a read-only memory still works
                store.write(cache, {"sentences": {"vectors": vectors}}, {"digest": digest.hexdigest()})
        return vectors

    def search(self, text: str, k: int) -> list[tuple[int, float]]:
        scores, found = self._index.search(self._encode([text]), min(k, self._index.ntotal))
        return list(zip(found[0].tolist(), scores[0].tolist(), strict=True))
