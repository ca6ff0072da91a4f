"""Text to ids and back, for the translation models. The special ids are fairseq's."""

import functools
import io
from collections.abc import Iterable, Sequence
from typing import Protocol

import regex
import sentencepiece

from inweave.errors import InweaveError
from inweave.kernels.pointer import BOS, EOS, PAD, PLACEHOLDER
from inweave.retrieval.words import UNSPACED

SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")


class Vocabulary(Protocol):
    def __len__(self) -> int: ...

    def encode(self, text: str) -> list[int]:
        """Ids between the two boundaries."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def piece(self, token: int) -> str:
        """One token as it reads in running text, with its leading space."""


@functools.lru_cache(4096)
def _encoded(pieces: sentencepiece.SentencePieceProcessor, text: str) -> list[int]:
    """A sentence is measured before it is translated, and its neighbors often have the same matches."""
    return pieces.encode(text)


class Subwords:
    """A SentencePiece model with byte fallback: any text comes back unchanged."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def train(cls, texts: Iterable[str], size: int) -> "Subwords":
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                byte_fallback=True,
                split_digits=True,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                bos_id=BOS,
                pad_id=PAD,
                eos_id=EOS,
                unk_id=PLACEHOLDER,
                minloglevel=2,
            )
        except RuntimeError as error:
            raise InweaveError(f"cannot learn {size} subwords: {str(error).rpartition('] ')[2]}") from None
        return cls(model.getvalue())

    def __len__(self) -> int:
        return self._pieces.get_piece_size()

    def encode(self, text: str) -> list[int]:
        return [BOS, *_encoded(self._pieces, text), EOS]

    def decode(self, ids: Sequence[int]) -> str:
        return self._pieces.decode([token for token in ids if token > PLACEHOLDER])

    def piece(self, token: int) -> str:
        return self._pieces.id_to_piece(token).replace("▁", " ")

    def word_edges(self) -> tuple[list[bool], list[bool]]:
        """For each token, whether a word starts with it and whether one ends with it.

        A punctuation mark is a word, and so is a token of a script without spaces. The marks inside
        placeholders and identifiers are not, and bytes stay with what precedes them.
        """
        starts = regex.compile(rf"[^\w%$\\]|[{UNSPACED}]").match
        ends = regex.compile(rf"(?:[^\w%$\\ ]|[{UNSPACED}])$").search
        pieces = ["" if self._pieces.is_byte(token) else self.piece(token) for token in range(len(self))]
        return [bool(starts(piece)) for piece in pieces], [bool(ends(piece)) for piece in pieces]


class Dictionary:
    """A fairseq dictionary: tokens are separated by spaces, and unknown ones become `<unk>`."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self._tokens = [*SPECIALS, *tokens]
        self._ids = {token: i for i, token in enumerate(tokens, len(SPECIALS))}

    def __len__(self) -> int:
        return len(self._tokens)

    def encode(self, text: str) -> list[int]:
        return [BOS, *(self._ids.get(token, PLACEHOLDER) for token in text.split()), EOS]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._tokens[token] for token in ids if token > EOS)

    def piece(self, token: int) -> str:
        return " " + self._tokens[token]
