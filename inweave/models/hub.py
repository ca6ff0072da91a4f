"""A pretrained model's files, from a folder or from the Hugging Face Hub. Only data is read, never code."""

import argparse
import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor

from inweave.errors import InweaveError


def read_pickled(path: Path) -> dict[str, Any]:
    """A `torch.save` file that holds nothing but tensors, plain values and argparse namespaces."""
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        content = None
    if not isinstance(content, dict):
        raise InweaveError(f"{path}: not a checkpoint, or it holds objects that are unsafe to unpickle")
    return content


class Pretrained:
    def __init__(self, name: str | Path) -> None:
        self.name = str(name)

    def find(self, file: str) -> Path | None:
        """The file, downloaded if it is not in the cache; None if the model has no such file."""
        if Path(self.name).is_dir():
            return path if (path := Path(self.name, file)).is_file() else None
        import huggingface_hub as hub

        try:
            cached = hub.try_to_load_from_cache(self.name, file)
            if cached is not None:
                return Path(cached) if isinstance(cached, str) else None
            return Path(hub.hf_hub_download(self.name, file))
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise InweaveError(
                f"cannot load the model {self.name}: it is not a folder, and the Hugging Face Hub "
                f"does not have it or cannot be reached ({type(error).__name__})"
            ) from None

    def json(self, file: str) -> dict[str, Any] | None:
        path = self.find(file)
        try:
            return None if path is None else json.loads(path.read_bytes())
        except ValueError as error:
            raise InweaveError(f"{path}: not valid JSON ({error})") from None

    def config(self) -> dict[str, Any]:
        config = self.json("config.json")
        if config is None:
            raise InweaveError(f"cannot load the model {self.name}: it has no config.json")
        return config

    def _weights(self) -> list[Path]:
        if single := self.find("model.safetensors"):
            return [single]
        if index := self.json("model.safetensors.index.json"):
            return [path for shard in sorted(set(index["weight_map"].values())) if (path := self.find(shard))]
        if pickled := self.find("pytorch_model.bin"):
            return [pickled]
        raise InweaveError(f"cannot load the model {self.name}: it has no model.safetensors")

    def stamp(self) -> str:
        """The model's name on the first line, then what changes whenever its weights or settings do."""
        files = [(str(path.resolve()), path.stat().st_size, path.stat().st_ctime_ns) for path in self._weights()]
        return f"{Path(self.name).resolve() if Path(self.name).is_dir() else self.name}\n{files}\n{self.config()}"

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        for path in self._weights():
            try:
                yield from (read_pickled if path.suffix == ".bin" else load_file)(path).items()
            except SafetensorError as error:
                raise InweaveError(f"{path}: damaged weights ({error})") from None

    def tokenizer(self) -> Tokenizer:
        if path := self.find("tokenizer.json"):
            tokenizer = Tokenizer.from_file(str(path))
        elif (vocabulary := self.find("vocab.json")) and (merges := self.find("merges.txt")):
            from tokenizers import ByteLevelBPETokenizer

            tokenizer = Tokenizer.from_str(ByteLevelBPETokenizer(str(vocabulary), str(merges)).to_str())
        else:
            raise InweaveError(f"cannot load the model {self.name}: it has no tokenizer.json")
        return plain(tokenizer)


def plain(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # a user's "<|endoftext|>" is text
    return tokenizer
