"""A memory's file: named groups of arrays and a JSON description, in one safetensors file."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from inweave.errors import InweaveError
from inweave.files import atomic_write

FILE = "memory.safetensors"
VERSION = 1
Groups = dict[str, dict[str, np.ndarray]]


def write(path: Path, groups: Groups, description: dict[str, Any]) -> None:
    arrays = {f"{group}.{name}": array for group, members in groups.items() for name, array in members.items()}
    with atomic_write(path) as file:
        file.write(save(arrays, {"inweave": json.dumps({"version": VERSION, **description})}))


def read(path: Path) -> tuple[Groups, dict[str, Any]]:
    groups: Groups = defaultdict(dict)
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})["inweave"])
            if description["version"] != VERSION:
                raise InweaveError(
                    f"{path}: memory format {description['version']} is newer than this inweave; upgrade it"
                )
            for key in file.keys():  # noqa: SIM118 (not a dict)
                group, name = key.split(".")
                groups[group][name] = file.get_tensor(key)
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise InweaveError(f"{path}: not a memory, or a damaged one ({error})") from None
    return groups, description
