"""From a parallel file to a usable model: subwords, neighbors, training, tuning and a card."""

import gc
import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
import torch.distributed as dist

from inweave.errors import InweaveError
from inweave.eval.jobs import Track
from inweave.files import remove_partials
from inweave.formats.parallel import Pair
from inweave.models import checkpoint
from inweave.models.checkpoint import RECIPES, Biases, TranslationModel, read_tensors, write_tensors
from inweave.models.loading import check_languages, load_model
from inweave.models.placement import mixed_type
from inweave.models.processes import joined, rank_and_world, shared
from inweave.models.seq2seq import Architecture
from inweave.models.span_editor import SpanEditor
from inweave.models.spelling import Spelling
from inweave.models.vocabulary import Subwords
from inweave.retrieval.memory import Memory
from inweave.training.card import write_card
from inweave.training.data import MIN_PAIRS, hold_out, prepare
from inweave.training.lexicon import fill_lexicon
from inweave.training.loop import Trainer
from inweave.training.settings import Settings
from inweave.training.span_loss import MIN_SIMILARITY
from inweave.training.tuning import Judge, Score, frozen

STATE = "training.safetensors"
SAVE_SECONDS = 60.0
_EVALUATIONS = 8
# The span editor doubts its own words too readily, so later rounds need stronger evidence than the first.
_STARTING_BIASES = Biases(keep_later=3.0, insert_later=-3.0, min_similarity=MIN_SIMILARITY)


@dataclass
class Progress:
    run: str  # a digest of the data and the settings
    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    best: float = -1.0
    best_step: int = 0


def train(
    memory: Memory,
    output: str | Path,
    settings: Settings | None = None,
    dev: Sequence[Pair] | None = None,
    init: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    report: Callable[[str], None] = lambda message: None,
    track: Track = lambda items, total, label: items,
    command: str | None = None,
) -> Score | None:
    """Train on a memory's pairs, or go on with the same run if `output` holds one.

    Returns the dev score, or None in the processes of a torchrun job other than the first.
    """
    output, settings = Path(output), settings or Settings()
    if len(memory) < MIN_PAIRS:
        raise InweaveError(f"training needs at least {MIN_PAIRS} pairs, not {len(memory)}")
    if dev is None:
        memory, dev = hold_out(memory, settings.seed)
    with joined(device) as place:
        leader, dtype = rank_and_world()[0] == 0, mixed_type(precision, place)
        if not leader:
            report, track = (lambda message: None), (lambda items, total, label: items)
        progress = Progress(_digest(memory, dev, settings, init))
        saved = _earlier(output, progress) if leader else None
        model = new_model(memory, settings) if init is None else _continued(init, memory)
        corpus = prepare(model, memory, track(memory, len(memory), "Finding neighbors"), settings, training=True)
        judge = Judge(model, prepare(model, memory, dev, settings, training=False))
        if init is None and isinstance(model.network, SpanEditor):
            assert isinstance(model.vocabulary, Subwords)
            fill_lexicon(model.network.lexicon, model.vocabulary, [e.source for e in corpus.examples], corpus.targets)
        model.network.to(place)
        trainer = Trainer(model, corpus, settings, dtype)
        gc.freeze()  # or every collection walks the whole corpus
        report(
            f"{len(corpus.examples):,} pairs ({len(memory) - len(corpus.examples)} too long), {len(dev):,} for dev; "
            f"{trainer.steps:,} steps of the {model.recipe} recipe on {place} in {str(dtype).removeprefix('torch.')}"
        )
        progress = _resume(trainer, *(saved or ({}, progress)))
        if progress.step:
            report(f"resuming after step {progress.step:,}")

        def save() -> None:
            write_tensors(output / STATE, trainer.tensors(), {"progress": asdict(progress)})

        def evaluate() -> str:
            score = judge.score(frozen(model, str(place)))
            if score.quality > progress.best:
                progress.best, progress.best_step = score.quality, progress.step
                model.save(output)
            return f"dev BLEU {score.bleu:.1f}, chrF {score.chrf:.1f}"

        if leader and not progress.step:
            save()
            if init is not None:  # so that adapting never leaves a worse model
                report(f"before training: {evaluate()}")
        losses, last_save, clock = [], time.monotonic(), time.monotonic()
        for step, loss, tokens in track(trainer.run(progress.step), trainer.steps - progress.step, "Training"):
            progress.step, progress.tokens = step, progress.tokens + tokens
            progress.seconds += time.monotonic() - clock
            losses.append(loss)
            due = step == trainer.steps or step % max(trainer.steps // _EVALUATIONS, 10) == 0
            if leader and due:
                speed = f"{progress.tokens / progress.seconds:,.0f} tokens/s"
                report(f"step {step:,}: loss {sum(losses) / len(losses):.3f}, {evaluate()}, {speed}")
                losses.clear()
            if leader and (due or time.monotonic() - last_save > SAVE_SECONDS):
                save()
                last_save = time.monotonic()
            clock = time.monotonic()
        gc.unfreeze()
    if not leader:
        return None
    best = TranslationModel.load(output)
    tuned = frozen(replace(best, biases=model.biases), str(place))
    score = judge.tune(tuned, report)
    best.biases = tuned.biases
    best.spelling = Spelling.of((target for _, target in memory), model.spelling)
    best.save(output)
    write_card(output, best, len(corpus.examples), asdict(progress), score, command)
    return score


def _digest(memory: Memory, dev: Sequence[Pair], settings: Settings, init: str | Path | None) -> str:
    digest = hashlib.sha256(repr((settings, memory.src, memory.tgt, init and str(init))).encode())
    for source, target in (*memory, *dev):
        digest.update(f"{source}\0{target}\0".encode())
    return digest.hexdigest()


def _earlier(output: Path, fresh: Progress) -> tuple[dict[str, torch.Tensor], Progress] | None:
    """The state of this same run, if the folder has one. Nothing else in it is ever replaced."""
    if not (output / STATE).exists():
        for name in (checkpoint.FILE, "README.md"):
            if (output / name).exists():
                raise InweaveError(f"{output} already has a {name}: choose another output folder")
        output.mkdir(parents=True, exist_ok=True)
        return None
    for name in (STATE, checkpoint.FILE):
        remove_partials(output / name)
    tensors, about = read_tensors(output / STATE)
    if about["progress"]["run"] != fresh.run:
        raise InweaveError(f"{output} holds a run with other data or settings: choose another output folder")
    return tensors, Progress(**about["progress"])


def _resume(trainer: Trainer, saved: dict[str, torch.Tensor], progress: Progress) -> Progress:
    """Restore the first process, and bring the others to its state."""
    for name, tensor in trainer.tensors().items():
        if saved:
            tensor.copy_(saved[name])
        if dist.is_initialized() and tensor.is_floating_point():
            dist.broadcast(tensor, 0)
    progress.step = shared(progress.step, 0, trainer.gradient.device)
    return progress


def new_model(memory: Memory, settings: Settings) -> TranslationModel:
    subwords = Subwords.train((text for pair in memory for text in pair), settings.vocabulary)
    sizes = Architecture(settings.shape, settings.shape, settings.layers, settings.layers, len(subwords))
    network = RECIPES[settings.recipe](sizes)
    torch.manual_seed(settings.seed)
    network.randomize()
    biases = _STARTING_BIASES if settings.recipe == "improved" else Biases()
    return TranslationModel(settings.recipe, network, subwords, subwords, memory.src, memory.tgt, biases)


def _continued(init: str | Path, memory: Memory) -> TranslationModel:
    model = load_model(init)
    if model.from_fairseq:
        raise InweaveError(f"{init}: training can continue only from a model that inweave trained")
    check_languages(model, memory.src, memory.tgt)
    return model
