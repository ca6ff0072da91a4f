"""Which models a translation method uses, for which languages."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from inweave.errors import InweaveError
from inweave.formats.document import check_pair
from inweave.formats.languages import Stated, check_code, fits
from inweave.models.checkpoint import TranslationModel
from inweave.models.loading import BUNDLED, BUNDLED_LANGUAGES, check_languages, is_own, load_model
from inweave.models.placement import Placement
from inweave.models.stepwise import Stepwise, default_model
from inweave.retrieval.memory import Memory

METHODS = ("auto", "neighbor-edit", "guided", "levenshtein", "autoregressive", "copy")


class Systems(NamedTuple):
    method: str  # `auto` only if there is a choice to make for each sentence
    own: TranslationModel | None  # an editor, or a left-to-right model for beam search
    stepwise: Callable[[], Stepwise] | None  # loads it
    memory: Memory | None
    src: str
    tgt: str


def choose_systems(
    method: str,
    editor: str | Path | None,
    model: str | Path | None,
    memory: Memory | str | Path | None,
    languages: tuple[str | None, str | None],
    device: str,
    precision: str,
) -> Systems:
    """With one model of our own given, `auto` is the method that it was trained for."""
    if method not in METHODS:
        raise InweaveError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    placement = Placement.choose(device, precision)
    for name, option, given in (("levenshtein", "--editor", editor), ("autoregressive", "--model", model)):
        if method == name and given is None:
            raise InweaveError(
                f"the {name} method needs {option}: train one, or see bench/models in a clone of inweave"
            )
    if method in ("neighbor-edit", "levenshtein") and editor is None and model is not None:
        raise InweaveError(f"the {method} method takes --editor, not --model")
    edits, writes = method in ("auto", "neighbor-edit", "levenshtein"), method in ("auto", "guided", "autoregressive")
    edit_model = _load(editor, "--editor") if edits and editor is not None else None
    step_model = _load(model, "--model") if writes and model is not None and is_own(model) else None
    known = edit_model or step_model
    memory, src, tgt = _opened(memory, *languages, (known and known.src) or "en", (known and known.tgt) or "de")

    if method == "auto" and step_model is not None and editor is None:
        method = "autoregressive"
    elif method == "auto" and edit_model is not None and model is None:
        method = "levenshtein" if edit_model.recipe == "levenshtein" else "neighbor-edit"
    elif method == "auto" and editor is None and not fits(src, tgt, *BUNDLED_LANGUAGES):
        method = "guided"
    elif edits and editor is None:
        edit_model = load_model(BUNDLED)
    for loaded in filter(None, (edit_model, step_model)):
        check_languages(loaded, src, tgt, "memory" if memory is not None else "text")
        exact = precision == "auto" and loaded.from_fairseq  # float32 gives fairseq's own outputs
        (Placement.choose(device, "float32") if exact else placement).apply(loaded.network)
    if method == "autoregressive" and step_model is not None:
        return Systems(method, step_model, None, memory, src, tgt)
    if method not in ("auto", "guided", "autoregressive"):
        return Systems(method, edit_model, None, memory, src, tgt)

    @functools.cache
    def stepwise() -> Stepwise:
        name = model or default_model(src, tgt)
        return Stepwise.of(step_model) if step_model else Stepwise.load(name, src, tgt, device, precision)

    if model is not None:  # a default is not loaded until a sentence needs it
        stepwise()
    return Systems(method, edit_model, stepwise, memory, src, tgt)


def _load(name: str | Path, option: str) -> TranslationModel:
    loaded = load_model(name)
    if (loaded.recipe == "autoregressive") != (option == "--model"):
        raise InweaveError(f"{name} is not a model for {option}: its recipe is {loaded.recipe}")
    return loaded


def _opened(
    memory: Memory | str | Path | None, src: str | None, tgt: str | None, *default: str
) -> tuple[Memory | None, str, str]:
    title = "the memory" if isinstance(memory, Memory) else f"the memory {memory}"
    if isinstance(memory, str | Path):
        is_file = Path(memory).exists() and not Path(memory).is_dir()
        memory = Memory.from_files([memory], src, tgt, (default[0], default[1])) if is_file else Memory.load(memory)
    if memory is None:
        return None, check_code(src or default[0]), check_code(tgt or default[1])
    src, tgt = check_code(src or memory.src), check_code(tgt or memory.tgt)
    check_pair(title, Stated(memory.src, (memory.tgt,)), src, tgt)
    return memory, src, tgt
