"""Writing files so that a crash leaves either the old content or the new."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once the block ends without an error."""
    if path.exists() and not path.is_file():  # a pipe or device must not be replaced
        with path.open("wb") as stream:
            yield stream
        return
    real = path.resolve()
    partial = real.with_name(f".{real.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        file = partial.open("wb")
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if real.exists():
                shutil.copymode(real, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(real)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Clear what killed writers of `path` left behind. No other process may be writing it."""
    for partial in path.parent.glob(f".{path.name}.*.partial"):
        partial.unlink()
