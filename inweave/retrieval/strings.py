"""Many strings in two flat arrays, so that a stored memory opens without parsing them."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np


class Strings:
    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays
        self._bytes, self._ends = arrays["bytes"].data, arrays["ends"].data

    @classmethod
    def pack(cls, texts: Sequence[str]) -> "Strings":
        encoded = [text.encode() for text in texts]
        hashes = np.fromiter(map(zlib.crc32, encoded), np.int64, len(encoded))
        order = np.argsort(hashes, kind="stable")
        ends = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        joined = np.frombuffer(b"".join(encoded), np.uint8)
        return cls({"bytes": joined, "ends": ends, "hashes": hashes[order], "order": order})

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> str:
        return str(self._bytes[self._ends[index] : self._ends[index + 1]], "utf-8")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def find(self, text: str) -> list[int]:
        """The places of the strings equal to `text`, in order."""
        value = zlib.crc32(text.encode())
        start, end = self.arrays["hashes"].searchsorted((value, value + 1)).tolist()
        return [i for i in self.arrays["order"][start:end].tolist() if self[i] == text]
