"""How a left-to-right translation model reads a source and writes a target."""

import re
from collections.abc import Sequence
from typing import Any, Protocol

import sentencepiece

from inweave.errors import InweaveError
from inweave.formats.languages import primary
from inweave.models.checkpoint import TranslationModel
from inweave.models.hub import Pretrained
from inweave.models.vocabulary import EOS


class Codec(Protocol):
    start: list[int]  # the decoder's first inputs
    end: int
    banned: list[int]
    unknown: int | None  # None if any text can be written

    def source(self, text: str) -> list[int]:
        """The encoder's whole input."""

    def target(self, text: str) -> list[int]:
        """Without `start` and `end`."""

    def decode(self, ids: Sequence[int]) -> str: ...


class OwnCodec:
    """For the models of `inweave train` and fairseq."""

    def __init__(self, model: TranslationModel) -> None:
        self._model, self.start, self.end = model, [EOS], EOS
        self.banned = model.banned
        self.unknown: int | None = None

    def source(self, text: str) -> list[int]:
        return self._model.source_vocabulary.encode(text)[1:]

    def target(self, text: str) -> list[int]:
        return self._model.vocabulary.encode(text)[1:-1]

    def decode(self, ids: Sequence[int]) -> str:
        return self._model.vocabulary.decode(ids)


def task_prefix(files: Pretrained, src: str, tgt: str) -> str:
    """The words that tell a T5 model what to do. One with no list of tasks gets the same wording."""
    config = files.config()
    tasks = {k: v.get("prefix", "") for k, v in (config.get("task_specific_params") or {}).items() if "_to_" in k}
    wanted = f"translation_{primary(src)}_to_{primary(tgt)}"
    if "t5" not in config.get("model_type", "") or wanted in tasks:
        return tasks.get(wanted, "")
    if tasks:
        known = ", ".join(task.removeprefix("translation_").replace("_", " ") for task in tasks)
        raise InweaveError(f"the model {files.name} translates {known}, not {src} to {tgt}")
    from babel import Locale

    return "translate {} to {}: ".format(*(Locale("en").languages.get(primary(code), code) for code in (src, tgt)))


class T5Codec:
    def __init__(self, files: Pretrained, src: str, tgt: str) -> None:
        config, self._tokenizer, self._prefix = files.config(), files.tokenizer(), task_prefix(files, src, tgt)
        self.start, self.end = [config.get("decoder_start_token_id") or 0], config.get("eos_token_id", 1)
        self.banned: list[int] = []
        self.unknown = self._tokenizer.token_to_id("<unk>")

    def source(self, text: str) -> list[int]:
        return [*self.target(self._prefix + text), self.end]

    def target(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids))


class MarianCodec:
    def __init__(self, files: Pretrained, src: str, tgt: str) -> None:
        config, ids, paths = (
            files.config(),
            files.json("vocab.json"),
            [files.find(f"{x}.spm") for x in ("source", "target")],
        )
        if ids is None or None in paths:
            raise InweaveError(f"cannot load the model {files.name}: it needs vocab.json, source.spm and target.spm")
        about = files.json("tokenizer_config.json") or {}
        for wanted, own in ((src, about.get("source_lang")), (tgt, about.get("target_lang"))):
            if own and re.fullmatch("[a-z]{2}", own) and own != primary(wanted):
                pair = f"{about.get('source_lang')} to {about.get('target_lang')}"
                raise InweaveError(f"the model {files.name} translates {pair}, not {src} to {tgt}")
        self._source, self._target = (sentencepiece.SentencePieceProcessor(model_file=str(path)) for path in paths)
        self.start, self.end = [config["decoder_start_token_id"]], config["eos_token_id"]
        self.banned, self.unknown, self._ids = [config["pad_token_id"]], ids["<unk>"], ids
        self._pieces = {token: piece for piece, token in ids.items() if piece not in ("<unk>", "<pad>", "</s>")}
        language = language_token([piece for piece in ids if piece.startswith(">>")], tgt)
        self._prefix = [ids[language]] if language else []

    def source(self, text: str) -> list[int]:
        return [
            *self._prefix,
            *(self._ids.get(x, self.unknown) for x in self._source.encode(text, out_type=str)),
            self.end,
        ]

    def target(self, text: str) -> list[int]:
        return [self._ids.get(piece, self.unknown) for piece in self._target.encode(text, out_type=str)]

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self._pieces.get(token, "") for token in ids).replace("▁", " ").strip()


def language_token(tokens: Sequence[str], code: str) -> str | None:
    """The one among a multilingual model's tokens, such as >>deu<<, de_DE, __de__ or deu_Latn, for a language."""
    from babel.core import get_global

    aliases, (language, *rest) = get_global("language_aliases"), code.split("-")
    parts = {token: token.strip("<>_").lower().split("_") for token in tokens}
    own = [token for token, (first, *_) in parts.items() if language in (first, aliases.get(first))]
    return min(own, key=lambda token: (parts[token][1:] != rest, len(token)), default=None)


class ForeignCodec:
    """Any tokenizer of transformers."""

    def __init__(self, files: Pretrained, tokenizer: Any, generation: Any, src: str, tgt: str) -> None:
        self._tokenizer, self._prefix = tokenizer, task_prefix(files, src, tgt)
        for side, code in (("src_lang", src), ("tgt_lang", tgt)) if hasattr(type(tokenizer), "src_lang") else ():
            known = [*getattr(tokenizer, "lang_code_to_id", ()), *tokenizer.all_special_tokens]
            if (token := language_token(known, code)) is None:
                raise InweaveError(f"the model {files.name} does not know the language {code}")
            setattr(tokenizer, side, token)
        whole, bare = tokenizer(text_target="a").input_ids, self.target("a")
        self.start = [generation.decoder_start_token_id, *whole[: whole.index(bare[0])]]
        if self.start[0] is None:  # mBART's decoder starts from the last token of a target
            self.start[0] = whole[-1]
        ends = generation.eos_token_id
        self.end, self.unknown = ends[0] if isinstance(ends, list) else ends, tokenizer.unk_token_id
        self.banned = [ids[0] for ids in generation.bad_words_ids or () if len(ids) == 1]

    def source(self, text: str) -> list[int]:
        return self._tokenizer(self._prefix + text, split_special_tokens=True, verbose=False).input_ids

    def target(self, text: str) -> list[int]:
        return self._tokenizer(
            text_target=text, add_special_tokens=False, split_special_tokens=True, verbose=False
        ).input_ids

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
