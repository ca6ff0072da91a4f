"""Opening a translation model by name or path."""

from pathlib import Path

from inweave.errors import InweaveError
from inweave.formats.languages import primary
from inweave.models import checkpoint, fairseq
from inweave.models.checkpoint import TranslationModel

BUNDLED, BUNDLED_LANGUAGES = "bundled", ("en", "de")
_BUNDLED_FOLDER = Path(__file__).parent.parent / "bundled" / "en-de"


def load_model(name: str | Path) -> TranslationModel:
    """`bundled`, a folder that `inweave train` wrote, or a fairseq checkpoint or its folder."""
    path = _BUNDLED_FOLDER if name == BUNDLED else Path(name)
    path = path.parent if path.name == checkpoint.FILE else path
    if (path / checkpoint.FILE).is_file():
        return TranslationModel.load(path)
    for candidate in (path, *(path / file for file in fairseq.FILES)):
        if candidate.is_file():
            return fairseq.load(candidate)
    raise InweaveError(f"cannot load the model {name}: no {checkpoint.FILE} or fairseq checkpoint is there")


def is_own(name: str | Path) -> bool:
    """Whether `load_model` is the one to open it, and not transformers' layout or a name on the Hub."""
    return Path(name).exists() and not Path(name, "config.json").exists()


def check_languages(model: TranslationModel, src: str, tgt: str, what: str = "memory") -> None:
    if model.src and model.tgt and (primary(model.src), primary(model.tgt)) != (primary(src), primary(tgt)):
        raise InweaveError(
            f"the model translates {model.src} to {model.tgt}, but the {what} is {src} to {tgt}: "
            "use --method guided, or make a model for it with `inweave train`"
        )
