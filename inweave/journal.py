"""Results kept as they come, so that an interrupted run can continue."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from inweave.files import atomic_write, remove_partials

Record = dict[str, Any]


class Journal:
    """A JSON Lines file beside the output. Its name has the job's hash, so another job never takes it up."""

    def __init__(self, output: Path | None, job: object) -> None:
        digest = hashlib.sha256(ascii(job).encode()).hexdigest()[:12]
        plain = output is not None and (output.is_file() or not output.exists()) and output.parent.is_dir()
        self.path = output.with_name(f"{output.name}.{digest}.unfinished") if output and plain else None
        self.done: list[Record] = []
        if output and self.path and self.path.is_file():
            remove_partials(output)
            with suppress(ValueError):  # a kill can cut the last line
                for line in self.path.read_bytes().splitlines():
                    self.done.append(json.loads(line))

    def continued(self, rest: Iterable[Record]) -> Iterator[Record]:
        """What was done before, then the rest."""
        yield from self.done
        if self.path is None:
            yield from rest
            return
        with atomic_write(self.path) as file:
            file.writelines(f"{json.dumps(record)}\n".encode() for record in self.done)
        with self.path.open("ab", buffering=0) as file:
            for record in rest:
                file.write(f"{json.dumps(record)}\n".encode())
                yield record

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
