"""Running systems over many inputs in parts that are kept on disk and shared among processes."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from inweave.errors import ItemError
from inweave.files import atomic_write
from inweave.models.processes import rank_and_world, shared

Track = Callable[[Iterable[Any], int, str], Iterable[Any]]


class Job(NamedTuple):
    """`run` maps a list of inputs to as many JSON values. `settings` has everything else that they depend on."""

    settings: Any
    run: Callable[[Sequence[Any]], list[Any]]
    inputs: Sequence[Any]
    part_size: int = 256


def fingerprint(name: object) -> str:
    """A folder or file by its content, so that a retrained model is not taken for the old one."""
    path, digest = Path(str(name)), hashlib.sha256()
    if not path.exists():
        return str(name)
    for file in sorted(path.iterdir()) if path.is_dir() else [path]:
        if file.is_file() and file.name != "sentvec.safetensors" and not file.name.startswith("."):
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


@dataclass
class Runner:
    """Parts have fixed sizes, so the results do not depend on how many processes there are or were."""

    folder: Path | None
    device: torch.device
    track: Track = lambda items, total, label: items

    def __call__(self, jobs: Mapping[Any, Job]) -> dict[Any, list[Any]]:
        """Each job's results, in every process."""
        rank, world = rank_and_world()
        parts = [(key, job, start) for key, job in jobs.items() for start in range(0, len(job.inputs), job.part_size)]
        own = parts[rank::world]
        done = [self._part(job, start) for _, job, start in (own if rank else self.track(own, len(own), "Running"))]
        everyone = [shared(done, owner, self.device) for owner in range(world)]
        results: dict[Any, list[Any]] = {key: [] for key in jobs}
        for index, (key, _, _) in enumerate(parts):
            results[key] += everyone[index % world][index // world]
        return results

    def _part(self, job: Job, start: int) -> list[Any]:
        inputs = job.inputs[start : start + job.part_size]
        name = hashlib.sha256(json.dumps([job.settings, self.device.type, inputs]).encode()).hexdigest()[:24]
        path = self.folder and self.folder / "parts" / f"{name}.json"
        if path and path.exists():
            return json.loads(path.read_bytes())
        try:
            results = job.run(inputs)
        except ItemError as error:
            raise ItemError(start + error.index, error.cause) from None
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(json.dumps(results).encode())
        return results
