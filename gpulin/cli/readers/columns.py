"""Which of a table's columns are the features, the labels and the row weights."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gpulin.cli.readers.dataset import Features, Request

USUAL_TARGETS = ("label", "labels", "target", "class")
ROW_NUMBERS = ("", "Unnamed: 0", "__index_level_0__")
"""What pandas and R call the column in which they number the rows."""


@dataclass(frozen=True)
class Roles:
    """Places among the table's columns."""

    columns: list[int]
    features: Features
    target: int | None
    weights: int | None
    groups: int | None


def assign_roles(
    names: Sequence[str], request: Request, *, named: bool = True, text: Collection[int] = ()
) -> Roles:
    """Unless they are `named`, the names are positions. `text` are the columns without numbers."""
    wanted = request.features
    if "" in names[1:]:  # a header that is a name short would put every name on the wrong column
        raise ValueError(f"column {names.index('', 1) + 1} has no name in the header")
    # The training file must have every column that the user names; a later file need not.
    ignored = {_place(names, name, "--ignore", wanted is None) for name in request.ignore}
    weights = _place(names, request.weights, "--weights", wanted is None)
    groups = _place(names, request.groups, "--groups", wanted is None)
    free = [j for j in range(len(names)) if j not in {*ignored, weights, groups}]
    by_name = None
    if wanted is not None and wanted.names is not None and named:
        by_name = _places_of_features(names, wanted.names)
        free = sorted(set(free) - set(by_name))
    else:
        for j in [j for j in free if names[j] in ROW_NUMBERS]:
            warnings.warn(f"leaving out column {j + 1}, which numbers the rows", stacklevel=1)
            free.remove(j)

    target = _place(names, request.target, "--target")
    if target is None and request.labelled:
        target = _usual_target(names, free)
    columns = by_name or [j for j in free if j != target]
    if not request.labelled and wanted is not None and len(columns) == wanted.count + 1:
        columns = [j for j in columns if j not in text and folded(names[j]) not in USUAL_TARGETS]
    if not columns:
        raise ValueError("it has no feature columns; if it has several columns, give --delimiter")
    if target in columns:
        raise ValueError(f"--target {request.target!r} is one of the model's features")
    if wanted is not None and len(columns) != wanted.count:
        raise ValueError(
            f"it has {len(columns)} feature columns, but training had {wanted.count}; name any "
            "others with --target or --ignore"
        )
    own_names = tuple(names[j] for j in columns)
    if wanted is None:
        name, count = Counter(names[j] for j in free).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}")
    features = wanted or Features(len(columns), own_names if named else None)
    return Roles(columns, features, target, weights, groups if wanted is None else None)


def folded(name: str) -> str:
    """Without the differences that a reader cannot see or would not mind."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _place(names: Sequence[str], name: str | None, option: str, needed: bool = True) -> int | None:
    if name is None:
        return None
    places = [j for j, own in enumerate(names) if own == name]
    places = places or [j for j, own in enumerate(names) if folded(own) == folded(name)]
    if len(places) > 1:
        raise ValueError(f"{option} {name!r} matches {len(places)} columns")
    if needed and not places:
        raise ValueError(f"{option} {name!r} is not a column; the columns are {_some(names)}")
    return places[0] if places else None


def _usual_target(names: Sequence[str], free: list[int]) -> int:
    if not free:
        raise ValueError("it has no column of labels")
    usual = [j for j in free if folded(names[j]) in USUAL_TARGETS]
    if len(usual) > 1:
        raise ValueError(f"the labels may be {_some([names[j] for j in usual])}; give --target")
    return (usual or free)[-1]


def _places_of_features(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    exact, loose = Counter(names), Counter(map(folded, names))
    places = {folded(name): j for j, name in enumerate(names)}
    places |= {name: j for j, name in enumerate(names)}
    found, missing = [], []
    for name in wanted:
        key, counts = (name, exact) if name in exact else (folded(name), loose)
        if counts[key] > 1:
            raise ValueError(f"{counts[key]} columns are named {name!r}")
        if counts[key] and (name in exact or names[places[key]] not in wanted):
            found.append(places[key])
        else:
            missing.append(name)
    if missing:
        raise ValueError(f"it lacks the training file's column {_some(missing)}")
    return found


def _some(names: Sequence[str]) -> str:
    shown = list(map(repr, names))
    return ", ".join(shown if len(shown) <= 12 else [*shown[:8], "...", *shown[-3:]])
