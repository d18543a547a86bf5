"""What is asked of a data file, and what comes out of it."""

import bz2
import gzip
import lzma
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@dataclass(frozen=True)
class Features:
    """The columns of X, which a later file must supply in the same order."""

    count: int
    names: tuple[str, ...] | None = None
    first_index: int | None = None  # the svmlight index of column 0


@dataclass(frozen=True)
class Request:
    features: Features | None = None  # None for the training file, which defines them
    labelled: bool = True
    target: str | None = None
    weights: str | None = None
    groups: str | None = None
    multi_label: bool = False  # whether rows may have no label, though none has two
    ignore: Sequence[str] = ()
    # What a file may leave in doubt.
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    first_index: int | None = None


@dataclass(frozen=True)
class Dataset:
    X: Any
    y: np.ndarray | None
    features: Features
    target: str | None = None
    weights: np.ndarray | None = None
    test: "Dataset | None" = None
    groups: np.ndarray | None = None
    label_sets: list[tuple[Any, ...]] | None = None  # of each row; y then lists all their labels


def open_data(path: Path, mode: str = "rb", **text_options: Any) -> IO[Any]:
    return OPENERS.get(path.suffix.lower(), open)(path, mode, **text_options)


def label_text(label: Any) -> str:
    """A label as a user would type it, so that labels from any two formats can be compared."""
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)
