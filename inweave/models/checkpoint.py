"""A translation model with its vocabulary and settings, and the file that holds them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from inweave.errors import InweaveError
from inweave.files import atomic_write
from inweave.models.blocks import Shape
from inweave.models.seq2seq import Architecture, Autoregressive, Levenshtein, Seq2Seq
from inweave.models.span_editor import SpanEditor
from inweave.models.spelling import Spelling
from inweave.models.vocabulary import BOS, PAD, PLACEHOLDER, Subwords, Vocabulary

FILE = "model.safetensors"
VERSION = 1

RECIPES: dict[str, type[Seq2Seq]] = {
    "improved": SpanEditor,
    "paper": Levenshtein,
    "levenshtein": Levenshtein,
    "autoregressive": Autoregressive,
}


@dataclass(frozen=True)
class Biases:
    """Shifts of the editing decisions, in logits, tuned on dev."""

    keep: float = 0.0  # against deleting from the first state
    keep_later: float = 0.0  # against deleting the model's own output
    insert: float = 0.0  # for inserting; fairseq's EOS penalty
    insert_later: float = 0.0
    extend: float = 0.0  # against closing a gap
    min_similarity: float = 0.0  # below it, editing starts from nothing


@dataclass
class TranslationModel:
    recipe: str
    network: Seq2Seq
    vocabulary: Vocabulary
    source_vocabulary: Vocabulary
    src: str | None = None
    tgt: str | None = None
    biases: Biases = field(default_factory=Biases)
    spelling: Spelling | None = None

    @property
    def from_fairseq(self) -> bool:
        """Then its text is tokenized, it may write <unk>, and its outputs are given as fairseq would give them."""
        return not isinstance(self.vocabulary, Subwords)

    @property
    def banned(self) -> list[int]:
        """What it may not write from left to right."""
        return [PAD] if self.from_fairseq else [BOS, PAD, PLACEHOLDER]

    def save(self, folder: Path) -> None:
        """Write one self-contained file, with the weights in float16."""
        assert isinstance(self.vocabulary, Subwords), "only models trained here are saved"
        tensors = {name: x.half() if x.is_floating_point() else x for name, x in own_tensors(self.network).items()}
        tensors["subwords"] = torch.frombuffer(bytearray(self.vocabulary.model), dtype=torch.uint8)
        if self.spelling is not None:
            tensors["spelling"] = torch.from_numpy(self.spelling.hashes)
        about = {"recipe": self.recipe, "src": self.src, "tgt": self.tgt, "biases": asdict(self.biases)}
        write_tensors(folder / FILE, tensors, {**about, "architecture": asdict(self.network.architecture)})

    @classmethod
    def load(cls, folder: Path) -> "TranslationModel":
        tensors, about = read_tensors(folder / FILE)
        sizes = about["architecture"]
        network = RECIPES[about["recipe"]](
            Architecture(**{**sizes, "encoder": Shape(**sizes["encoder"]), "decoder": Shape(**sizes["decoder"])})
        )
        subwords = Subwords(tensors.pop("subwords").numpy().tobytes())
        restore(network, tensors)
        spelling = Spelling(tensors["spelling"].numpy()) if "spelling" in tensors else None
        biases = Biases(**about["biases"])
        return cls(about["recipe"], network, subwords, subwords, about["src"], about["tgt"], biases, spelling)


def own_tensors(network: torch.nn.Module) -> dict[str, Tensor]:
    """The state dictionary with tied weights listed once."""
    first: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in network.state_dict().items():
        first.setdefault(tensor.data_ptr(), (name, tensor))
    return dict(first.values())


def restore(network: torch.nn.Module, tensors: dict[str, Tensor]) -> None:
    for name, tensor in own_tensors(network).items():
        if name not in tensors or tensors[name].shape != tensor.shape:
            raise InweaveError(f"the checkpoint has no {name} of shape {list(tensor.shape)}")
        tensor.copy_(tensors[name])


def write_tensors(path: Path, tensors: dict[str, Tensor], about: dict[str, Any]) -> None:
    data = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic_write(path) as file:
        file.write(save(data, {"inweave": json.dumps({"version": VERSION, **about})}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {})["inweave"])
            if about["version"] != VERSION:
                raise InweaveError(f"{path}: model format {about['version']} is newer than this inweave; upgrade it")
            return {name: file.get_tensor(name) for name in file.keys()}, about  # noqa: SIM118 (not a dict)
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise InweaveError(f"{path}: not a model of inweave's, or a damaged one ({error})") from None
