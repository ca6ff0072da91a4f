"""The papers' data sets, from their publishers' archives."""

import json
import random
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from inweave.errors import InweaveError, require
from inweave.files import atomic_write
from inweave.formats.languages import check_code
from inweave.formats.parallel import read_pairs
from inweave.formats.stories import grouped, read_stories
from inweave.formats.text import MAX_BYTES

ART = "https://storage.googleapis.com/ai2-mosaic/public/abductive-commonsense-reasoning-iclr2020/anlg.zip"
JRC_ACQUIS = "https://object.pouta.csc.fi/OPUS-JRC-Acquis/v3.0/moses/{}-{}.txt.zip"
HELD_OUT = 3000  # pairs each for dev and test, about as many as the paper has


@contextmanager
def _unpacked(archive: str, endings: list[str]) -> Iterator[list[Path]]:
    """For each ending, the member that has it, as a temporary file. The archive's own paths are never used."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(archive)
        try:
            if archive.startswith(("http://", "https://")):
                path = Path(folder, "archive.zip")
                with urlopen(archive, timeout=60) as response, path.open("wb") as file:
                    shutil.copyfileobj(response, file)
            with zipfile.ZipFile(path) as members:
                paths = [_extract(members, ending, Path(folder), archive) for ending in endings]
        except (OSError, HTTPException, zipfile.BadZipFile) as error:
            raise InweaveError(f"cannot read {archive}: {error}") from None
        yield paths


def _extract(members: zipfile.ZipFile, ending: str, folder: Path, archive: str) -> Path:
    found = [m for m in members.infolist() if m.filename.endswith(ending) and not Path(m.filename).name.startswith(".")]
    if len(found) != 1 or found[0].file_size > MAX_BYTES:
        raise InweaveError(f"{archive}: expected one file ending in {ending}, of at most {MAX_BYTES >> 30} GiB")
    path = folder / f"member{ending}"
    with members.open(found[0]) as source, path.open("wb") as file:
        shutil.copyfileobj(source, file)
    return path


def _write(files: dict[Path, Iterable[str]]) -> dict[Path, int]:
    counts = {}
    for path, lines in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            counts[path] = sum(bool(file.write(f"{line}\n".encode())) for line in lines)
    return counts


def prepare_art(folder: Path, archive: str = ART) -> dict[Path, int]:
    """Write art/dev.jsonl and art/test.jsonl, one story a line with all its references. Returns their sizes."""
    splits = "dev", "test"
    with _unpacked(archive, [f"{split}-w-comet-preds.jsonl" for split in splits]) as paths:
        sets = [grouped(read_stories(path))[0] for path in paths]
    records = [[{"obs1": s.left, "obs2": s.right, "references": s.references} for s in stories] for stories in sets]
    return _write(
        {folder / f"art/{split}.jsonl": map(json.dumps, own) for split, own in zip(splits, records, strict=True)}
    )


def prepare_jrc_acquis(folder: Path, src: str, tgt: str, seed: int = 0, archive: str | None = None) -> dict[Path, int]:
    """Tokenize as Moses does, drop repeated pairs, and split at random into jrc-acquis/SPLIT.SRC-TGT.tsv."""
    src, tgt, moses = check_code(src), check_code(tgt), require("sacremoses", "eval").MosesTokenizer
    with _unpacked(archive or JRC_ACQUIS.format(*sorted((src, tgt))), [f".{src}", f".{tgt}"]) as paths:
        pairs = dict.fromkeys(filter(all, read_pairs(paths, src, tgt)))
    sides = moses(src), moses(tgt)
    tokenized = (
        [side.tokenize(x, return_str=True, escape=False) for side, x in zip(sides, pair, strict=True)] for pair in pairs
    )
    lines = list(dict.fromkeys("\t".join(pair) for pair in tokenized if all(pair)))
    random.Random(seed).shuffle(lines)
    held = min(HELD_OUT, len(lines) // 10)
    splits = {"dev": lines[:held], "test": lines[held : 2 * held], "train": lines[2 * held :]}
    return _write({folder / f"jrc-acquis/{split}.{src}-{tgt}.tsv": own for split, own in splits.items()})
