"""What is asked of a data file, and what comes out of it."""

import bz2
import gzip
import lzma
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpulin.inputs.encoding import Encoding, FileForm

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@dataclass(frozen=True)
class Features:
    """The columns of X, which a later file must supply in the same order."""

    count: int
    names: tuple[str, ...] | None = None
    first_index: int | None = None  # the svmlight index of column 0
    # If they came from a table.
    encoding: Encoding | None = field(default=None, compare=False)
    form: FileForm | None = field(default=None, compare=False)
    classes: Sequence[str] = field(default=(), compare=False)

    @cached_property
    def columns(self) -> Encoding:
        """How a later table gives them."""
        names = self.names or [str(j + 1) for j in range(self.count)]
        return self.encoding or Encoding.of_numbers(names)

    @property
    def column_names(self) -> list[str] | None:
        return None if self.names is None else list(self.columns.columns)


@dataclass(frozen=True)
class Request:
    features: Features | None = None  # None for the training file, which defines them
    labelled: bool = True
    target: str | None = None
    weights: str | None = None
    groups: str | None = None
    candidates: str | None = None
    multi_label: bool = False  # whether rows may have no label, though none has two
    ignore: Sequence[str] = ()
    feature: Sequence[str] = ()
    categorical: Sequence[str] = ()
    keep: Sequence[str] = ()
    # What a file may leave in doubt.
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    missing: Sequence[str] = ()
    verbatim: bool = False
    drop_unlabelled: bool = False
    first_index: int | None = None


@dataclass(frozen=True)
class Dataset:
    X: Any
    y: np.ndarray | None
    features: Features
    target: str | None = None
    weights: np.ndarray | None = None
    test: "Dataset | None" = None
    groups: np.ndarray | None = None  # for folds
    candidates: np.ndarray | None = None  # the choice that each row is offered in
    label_sets: list[tuple[Any, ...]] | None = None  # of each row; y then lists all their labels
    kept: Sequence[tuple[str, np.ndarray]] = ()  # the name and cells of each column to copy
    notes: Sequence[str] = ()  # what was done with the columns


def open_data(path: Path, mode: str = "rb", **text_options: Any) -> IO[Any]:
    return OPENERS.get(path.suffix.lower(), open)(path, mode, **text_options)
