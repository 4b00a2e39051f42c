"""A nested `state_dict` as two files and no pickle: tensors in safetensors, the rest in JSON."""

import errno
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from marltui.errors import MarltuiError, one_line
from marltui.runs.migrations import checkpoints as migrations

TENSORS = "tensors.safetensors"
STRUCTURE = "state.json"


def load_checkpoint(folder: Path) -> dict[str, Any]:
    """A trainer's state, in today's format."""
    return migrations.state(load_state(folder))


def save_state(state: dict[str, Any], folder: Path) -> None:
    tensors: dict[str, torch.Tensor] = {}
    names: dict[int, str] = {}  # by identity: a tensor held in two places loads as one
    stored: set[int] = set()

    def pack(value: Any, path: str) -> Any:
        match value:
            case torch.Tensor():
                if id(value) not in names:
                    names[id(value)] = path
                    dense = value.detach().cpu().contiguous()
                    memory = dense.untyped_storage().data_ptr()  # safetensors refuses shared memory
                    tensors[path] = dense.clone() if memory in stored else dense
                    stored.add(memory)
                return {"$tensor": names[id(value)]}
            case np.ndarray():
                return {"$array": value.tolist(), "dtype": value.dtype.str}
            case np.generic():
                return value.item()
            case tuple():
                return {"$tuple": pack(list(value), path)}
            case list():
                return [pack(item, f"{path}/{index}") for index, item in enumerate(value)]
            case dict() if all(isinstance(key, str) and key[:1] != "$" for key in value):
                return {key: pack(item, f"{path}/{key}".lstrip("/")) for key, item in value.items()}
            case dict():
                return {"$pairs": pack([list(pair) for pair in value.items()], path)}
        return value

    (folder / STRUCTURE).write_text(json.dumps(pack(state, "")))
    _save(tensors, folder / TENSORS)


def save_columns(columns: list[torch.Tensor], path: Path) -> None:
    _save({str(position): column.cpu() for position, column in enumerate(columns)}, path)


def load_columns(path: Path) -> list[torch.Tensor]:
    stored = safetensors.torch.load_file(path)
    return [stored[str(position)] for position in range(len(stored))]


def _save(tensors: dict[str, torch.Tensor], path: Path) -> None:
    try:
        safetensors.torch.save_file(tensors, path)
    except SafetensorError as error:  # only its words tell a full disk from other faults
        code = re.search(r"(?:os error|code:) (\d+)", str(error))
        raise OSError(int(code[1]) if code else errno.EIO, str(error)) from error


def load_state(folder: Path) -> dict[str, Any]:
    """The tensors map the file, so that a large one isn't read twice. Copy those that you keep."""

    def unpack(node: dict[str, Any]) -> Any:
        match node:
            case {"$tensor": name}:
                return tensors[name]
            case {"$array": values, "dtype": dtype}:
                return np.array(values, dtype)
            case {"$tuple": items}:
                return tuple(items)
            case {"$pairs": pairs}:
                return dict(pairs)
        return node

    try:
        tensors = safetensors.torch.load_file(folder / TENSORS)
        state: dict[str, Any] = json.loads((folder / STRUCTURE).read_text(), object_hook=unpack)
    except (SafetensorError, ValueError, KeyError, OSError) as error:
        raise MarltuiError(f"The checkpoint {folder} is damaged ({one_line(error)}).") from error
    return state
