"""NumPy archives: X and y, or X_train and y_train, with optional X_test and y_test."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from gpulin.cli.readers.dataset import Dataset, Features, Request


def read_npz(path: Path, request: Request) -> Dataset:
    with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
        names = {name.lower(): name for name in archive.files}
        endings = ("_test", "") if request.features else ("_train", "")
        ending = next((ending for ending in endings if f"x{ending}" in names), None)
        if ending is None:
            raise ValueError(f"it has no array X or X{endings[0]}, only {_listed(archive)}")
        dataset = _pair(archive, names, ending, request)
        if request.features is None and {"x_test", "y_test"} <= names.keys():
            test = _pair(archive, names, "_test", replace(request, features=dataset.features))
            return replace(dataset, test=test)
        return dataset


def _pair(archive: NpzFile, names: dict[str, str], ending: str, request: Request) -> Dataset:
    name = names[f"x{ending}"]
    X = _array(archive, name)
    if X.dtype.kind not in "fiub" or X.ndim < 2 or not X.size:
        raise ValueError(f"{name} must hold rows of numbers, but it is {X.dtype} {X.shape}")
    X = X.reshape(len(X), -1)  # an image becomes a row
    features = request.features or Features(X.shape[1])
    if X.shape[1] != features.count:
        raise ValueError(f"{name} has {X.shape[1]} features, but training had {features.count}")
    # A fit checks its own X, and one more sweep would add half to the time of reading it.
    if request.features and not np.isfinite(X).all():
        row, column = np.argwhere(~np.isfinite(X))[0]
        raise ValueError(f"{name}[{row}, {column}] is {X[row, column]}")
    if not request.labelled:
        return Dataset(X, None, features)
    if f"y{ending}" not in names:
        raise ValueError(f"it has no array y{ending}, only {_listed(archive)}")
    y = _array(archive, names[f"y{ending}"])
    if y.shape not in ((len(X),), (len(X), 1)):
        raise ValueError(f"y{ending} must have a label for each of {len(X)} rows, not {y.shape}")
    return Dataset(X, y.ravel(), features)


def _array(archive: NpzFile, name: str) -> np.ndarray:
    try:
        array = archive[name]
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise ValueError(
            f"{name} holds Python objects, which cannot be loaded safely; save it with "
            ".astype(str) or .astype(float)"
        ) from error
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _listed(archive: NpzFile) -> str:
    return ", ".join(archive.files[:10]) or "nothing"
