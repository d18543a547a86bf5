"""Named arrays and JSON fields in one safetensors file, written whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from gpulin.saving.drafts import MARKER, draft_folder

FIELDS = "gpulin"
"""The key, in the safetensors metadata, of the JSON object that holds the fields."""

FilePath = str | os.PathLike[str]


def write_arrays(path: FilePath, arrays: dict[str, np.ndarray], fields: dict[str, Any]) -> None:
    # safetensors copies an array's memory as it lies, whatever its strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {FIELDS: json.dumps(fields)}
    with draft_of(path) as draft:
        try:
            save_file(contiguous, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def read_arrays(path: FilePath) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """safetensors checks every size against the file's own before it allocates."""
    open(path, "rb").close()  # for Python's own errors, which name the file and the cause
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            metadata = file.metadata() or {}
            if FIELDS not in metadata:
                raise ValueError("it is a safetensors file from another program")
            fields = json.loads(metadata[FIELDS])
            if not isinstance(fields, dict):
                raise ValueError("its fields are not a JSON object")
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, fields
    except (SafetensorError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged, or gpulin did not write it: {error}") from error


def require_writable(path: FilePath) -> None:
    """Raise now the OSError that `write_arrays` would raise later."""
    with _names_for(path):
        pass


@contextmanager
def draft_of(path: FilePath) -> Iterator[Path]:
    """A name to write under. The file takes the path's place once the block has ended well."""
    with _names_for(path) as (draft, target):
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        # safetensors makes its files private, whatever the umask.
        shutil.copymode(target if target.exists() else draft.with_name(MARKER), draft)
        draft.replace(target)


@contextmanager
def _names_for(path: FilePath) -> Iterator[tuple[Path, Path]]:
    """A name to write under, on the target's file system, and the target with links followed."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {path}: it is read-only")
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(draft_folder(target.parent))
        except OSError as error:
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from error
        yield folder / "draft", target
