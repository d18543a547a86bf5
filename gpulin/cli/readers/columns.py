"""Which of a table's columns are the features, the labels and the row weights."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpulin.cli.readers.dataset import Features, Request
from gpulin.inputs.cells import MISSING, folded
from gpulin.inputs.encoding import places_by_name, some_of

USUAL_TARGETS = ("label", "labels", "target", "class")
USUAL_CHOICES = ("chosen", "choice", "click", "clicks", "clicked")
ROW_NAMES = ("", "Unnamed: 0", "__index_level_0__", "row.names", "rownames", "row_names")
"""What pandas and R call the column in which they name or number the rows."""


@dataclass(frozen=True)
class Heading:
    """What is known of a table's columns before it is read."""

    names: list[str]
    sample: Callable[[int], list[str]]  # a column's first cells
    named: bool = True  # else the names are numbers from 1
    text: set[int] = field(default_factory=set)  # those of words
    index: set[int] = field(default_factory=set)  # those that the file calls its index


@dataclass(frozen=True)
class Roles:
    """Places among the table's columns."""

    columns: list[int]  # of the features, or in the training file, of those that may be
    categorical: set[int]  # of those, the ones that are, whatever they hold
    forced: set[int]  # and the ones that are never left out
    row_names: list[int]
    target: int | None
    weights: int | None
    groups: int | None
    candidates: int | None
    kept: list[int]

    @property
    def numbers(self) -> list[int]:
        """Those that may be read as numbers."""
        return self.columns + ([] if self.weights is None else [self.weights])

    @property
    def typed(self) -> set[int]:
        """Those that are wanted just as they were typed."""
        return {k for k in (self.target, self.groups, self.candidates, *self.kept) if k is not None}


def assign_roles(heading: Heading, request: Request) -> Roles:
    wanted, names = request.features, heading.names
    if "" in names[1:]:  # a header that is a name short would put every name on the wrong column
        raise ValueError(f"column {names.index('', 1) + 1} has no name in the header")
    by_name = heading.named and wanted is not None and wanted.column_names is not None
    aliases = None if wanted is None or by_name else _as_in_training(heading, request, wanted)

    def place(name: str | None, option: str, needed: bool = True) -> int | None:
        if name is not None and aliases and name in aliases and name not in names:
            return aliases.index(name)
        return _place(names, name, option, needed)

    def places(given: Sequence[str], option: str, needed: bool = True) -> list[int]:
        return [j for name in given if (j := place(name, option, needed)) is not None]

    # The training file must have every column that the user names; a later file need not.
    first = wanted is None
    weights = place(request.weights, "--weights", first)
    groups = place(request.groups, "--groups", first)
    offers = place(request.candidates, "--candidates")
    taken = {*places(request.ignore, "--ignore", first), weights, groups, offers}
    categorical = {*places(request.categorical if first else (), "--categorical")}
    forced = categorical | {*places(request.feature if first else (), "--feature")}
    target = place(request.target, "--target")
    row_names = [j for j, name in enumerate(names) if name in ROW_NAMES or j in heading.index]
    row_names = [j for j in row_names if j not in taken | forced | {target}]
    taken.update(row_names)
    free = [j for j in range(len(names)) if j not in taken]

    columns = None
    if wanted is not None and (by_name or aliases):
        columns = places_by_name(aliases or names, wanted.columns.columns)
        free = sorted(set(free) - set(columns))
    if target is None and request.labelled:
        usual = USUAL_TARGETS + USUAL_CHOICES * (offers is not None)
        target = _usual_target(names, [j for j in free if j not in forced], usual)
    columns = columns or [j for j in free if j != target]
    if target in columns:
        raise ValueError(f"--target {request.target!r} is one of the model's features")
    if wanted is not None:
        columns = _as_many_as_in_training(heading, columns, wanted, request.labelled)
        categorical, weights, groups = {columns[k] for k in wanted.columns.categories}, None, None
    elif not columns:
        raise ValueError("it has no feature columns; if it has several columns, give --delimiter")
    else:
        name, count = Counter(names[j] for j in free).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}")
    kept = places(request.keep, "--keep")
    return Roles(columns, categorical, forced, row_names, target, weights, groups, offers, kept)


def _as_in_training(heading: Heading, request: Request, wanted: Features) -> list[str] | None:
    """The training file's names, if this file has its columns, with or without the labels."""
    form, count = wanted.form, len(heading.names)
    if form is None or count == len(wanted.columns.columns):
        return None
    names = list(form.columns)
    target = names.index(form.target)
    if count == len(names) - 1 and not request.labelled:
        return names[:target] + names[target + 1 :]
    if count != len(names) or request.target not in (None, form.target, heading.names[target]):
        return None
    known = MISSING.union(wanted.classes)
    return names if request.target or known.intersection(heading.sample(target)) else None


def _as_many_as_in_training(
    heading: Heading, columns: list[int], wanted: Features, labelled: bool
) -> list[int]:
    count = len(wanted.columns.columns)
    if not labelled and len(columns) == count + 1:
        labels = {j for j in columns if folded(heading.names[j]) in USUAL_TARGETS}
        labels = labels or (set() if wanted.columns.categories else heading.text)
        columns = [j for j in columns if j not in labels]
    if len(columns) != count:
        raise ValueError(
            f"it has {len(columns)} feature columns, but training had {count}; name any others "
            "with --target or --ignore"
        )
    return columns


def _place(names: Sequence[str], name: str | None, option: str, needed: bool) -> int | None:
    if name is None:
        return None
    places = [j for j, own in enumerate(names) if own == name]
    places = places or [j for j, own in enumerate(names) if folded(own) == folded(name)]
    if len(places) > 1:
        raise ValueError(f"{option} {name!r} matches {len(places)} columns")
    if needed and not places:
        listed = some_of(map(repr, names))
        raise ValueError(f"{option} {name!r} is not a column; the columns are {listed}")
    return places[0] if places else None


def _usual_target(names: Sequence[str], free: list[int], usual_names: Sequence[str]) -> int:
    if not free:
        raise ValueError("it has no column of labels")
    usual = [j for j in free if folded(names[j]) in usual_names]
    if len(usual) > 1:
        raise ValueError(
            f"the labels may be {some_of(repr(names[j]) for j in usual)}; give --target"
        )
    return (usual or free)[-1]
