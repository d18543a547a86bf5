"""The saved model, format version 2. docs/saved-models.md describes it.

Every later release must read these keys, so they are spelt out here and never taken from a class.
"""

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from gpulin import __version__
from gpulin.inputs.labels import check_cost, without_missing
from gpulin.losses import loss_named
from gpulin.saving.storage import FilePath, read_arrays, write_arrays
from gpulin.saving.values import decode, encode

FORMAT, VERSION = "model", 2
"""Version 1 lacks the checksum, and the sections of a table. It is read as it is."""

OPTIONS = (
    *("loss", "C", "backend", "fit_intercept", "tol", "solver", "max_iter", "learning_rate"),
    *("batch_size", "l1_ratio", "class_weight", "cost", "label_features", "average", "warm_start"),
    *("random_state", "verbose", "memory_limit", "checkpoint", "cv", "scoring"),
)

# A key of the file, and the attribute of a Trainer that it holds.
ATTRIBUTES = {
    "coef": "coef_",
    "intercept": "intercept_",
    "classes": "classes_",
    "feature_names": "feature_names_in_",
    "first_index": "first_index_",
    "loss": "_loss",
    "cost": "_cost",
    "label_features": "_label_features",
    "iterations": "n_iter_",
    "best_C": "C_",
    "multi_label": "_multi_label",
    "feature_scales": "_feature_scales",
}

# A section of the file: its attribute, and its keys.
RECORDS: dict[str, tuple[str, tuple[str, ...]]] = {
    "report": (
        "report_",
        ("backend", "converged", "stop_reason", "objective", "passes", "seconds", "iterations"),
    ),
    "encoding": ("_encoding", ("columns", "categories", "fills", "flagged")),
    "file": (
        "_file_form",
        (
            "columns",
            "target",
            "candidates",
            "header",
            "delimiter",
            "decimal",
            "encoding",
            "missing",
        ),
    ),
    "path": ("path_", ("Cs", "scores", "fold_scores")),
    "sgd": (
        "_position",
        (
            *("weights", "totals", "squares", "scales", "offsets"),
            *("seed", "steps", "epochs", "weight_seen"),
        ),
    ),
}
HISTORY = ("objective", "gap", "passes", "seconds")

Sections = dict[str, dict[str, Any]]


def write_model(path: FilePath, options: dict[str, Any], fitted: dict[str, Any]) -> None:
    sections = _sections(options, fitted)
    arrays: dict[str, np.ndarray] = {}
    fields: dict[str, Any] = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    for section, values in sections.items():
        fields[section] = {}
        for key, value in values.items():
            name = key if section == "model" else f"{section}.{key}"
            try:
                fields[section][key] = encode(value, name, arrays)
            except ValueError as error:
                raise ValueError(f"cannot save {key}: {error}") from error
    # Checking what a reader will see means that no save replaces a model with an unreadable one.
    try:
        _check(_decoded(fields, arrays))
    except ValueError as error:
        raise ValueError(f"cannot save this model: {error}") from error
    write_arrays(path, arrays, fields | {"sha256": checksum(arrays)})


def read_model(path: FilePath, holders: dict[str, type]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A Trainer's options and its fitted attributes.

    `holders` has the class of each record, and that of an entry of its "history".
    """
    arrays, fields = read_arrays(path)
    version = fields.get("version")
    if fields.get("format") != FORMAT or not isinstance(version, int) or version < 1:
        raise ValueError(f"{path} is not a saved model (a checkpoint is not one)")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, but gpulin {__version__} reads up to version "
            f"{VERSION}; upgrade to {fields.get('written_by', 'a newer release')}"
        )
    try:
        sections = _decoded(fields, arrays)
        _check(sections)
        if (version > 1 or "sha256" in fields) and fields["sha256"] != checksum(arrays):
            raise ValueError("its weights do not match their checksum")
        if "loss" not in sections["model"]:
            sections["model"] |= _rule_of(sections["options"], sections["model"]["classes"])
        return sections["options"], _attributes(sections, holders)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from error
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def checksum(arrays: dict[str, np.ndarray]) -> str:
    """Of every tensor's bytes as they are stored, in the order of their names."""
    digest = hashlib.sha256()
    for _, array in sorted(arrays.items()):
        digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def _sections(options: dict[str, Any], fitted: dict[str, Any]) -> Sections:
    sections = {
        "model": {
            k: fitted[name] for k, name in ATTRIBUTES.items() if fitted.get(name) is not None
        },
        "options": {name: options[name] for name in OPTIONS if name in options},
    }
    for section, (attribute, keys) in RECORDS.items():
        if (record := fitted.get(attribute)) is not None:
            values = {key: getattr(record, key) for key in keys}
            sections[section] = {
                key: value.item() if isinstance(value, np.generic) else value
                for key, value in values.items()
            }
    if "report" in sections:
        steps = [[getattr(step, key) for key in HISTORY] for step in fitted["report_"].history]
        sections["report"]["history"] = np.array(steps, np.float64).reshape(-1, len(HISTORY))
    return sections


def _decoded(fields: dict[str, Any], arrays: dict[str, np.ndarray]) -> Sections:
    return {
        section: {key: decode(value, arrays) for key, value in fields[section].items()}
        for section in ("model", "options", *(name for name in RECORDS if name in fields))
    }


def _rule_of(options: dict[str, Any], classes: np.ndarray) -> dict[str, Any]:
    """A model without its own loss and cost predicts by its options'."""
    decides = loss_named(options["loss"]).cost_sets == "decisions"
    cost = check_cost(options.get("cost"), len(classes)) if decides else None
    return {"loss": options["loss"], "cost": None if cost is None else cost.copy()}


def _attributes(sections: Sections, holders: dict[str, type]) -> dict[str, Any]:
    model = sections["model"]
    fitted = dict.fromkeys(("_cost", "_label_features", "_position"))
    fitted["n_features_in_"], fitted["_multi_label"] = model["coef"].shape[-1], False
    fitted |= {name: model[key] for key, name in ATTRIBUTES.items() if key in model}
    for section, (attribute, keys) in RECORDS.items():
        if section in sections:
            values = {key: sections[section][key] for key in keys}
            if section == "report":
                steps = sections[section]["history"].tolist()
                values["history"] = [
                    holders["history"](**dict(zip(HISTORY, s, strict=True))) for s in steps
                ]
            fitted[attribute] = holders[section](**values)
    return fitted


def _check(sections: Sections) -> None:
    """Kernels trust the shapes that they are given, so all must agree."""
    model, options = sections["model"], sections["options"]
    if unknown := options.keys() - set(OPTIONS):
        raise ValueError(f"it has the unknown option {min(unknown)!r}")
    loss_named(options["loss"])
    coef, classes = model["coef"], model["classes"]
    if not isinstance(classes, np.ndarray) or classes.ndim != 1 or len(classes) < 2:
        raise ValueError("classes is not an array of two or more labels")
    labels = without_missing(classes, "classes").tolist()
    for label, count in Counter(labels).items():
        if count > 1 or label != label:
            raise ValueError(f"classes has {label!r}" + " more than once" * (count > 1))
    if "loss" in model:
        loss_named(model["loss"])
    if "cost" in model:
        _require_numbers(model, "cost", (len(classes),) * 2)
        check_cost(model["cost"], len(classes))
    if np.ndim(coef) not in (1, 2) or not np.size(coef):
        raise ValueError(f"coef has the shape {np.shape(coef)}")
    K, (rows, d) = len(classes), np.atleast_2d(coef).shape
    if "label_features" in model:
        _require_numbers(model, "label_features", (K, rows))
    elif model.get("multi_label"):
        if loss_named(model["loss"]).coupled or coef.ndim != 2:
            raise ValueError("multi_label needs a one-vs-all loss, and a row of coef a label")
        rows = K
    else:
        rows = 1 if K == 2 else K
    _require_numbers(model, "coef", (rows, d), *([(d,)] if K == 2 else []))
    _require_numbers(model, "intercept", (rows,))
    if "feature_names" in model and np.shape(model["feature_names"]) != (d,):
        raise ValueError(f"feature_names does not have the {d} names that coef needs")
    if model.get("first_index", 0) not in (0, 1):
        raise ValueError("first_index is neither 0 nor 1")
    if "feature_scales" in model:
        _require_numbers(model, "feature_scales", (d,))
    if "encoding" in sections or "file" in sections:
        _check_table(sections["encoding"], sections["file"], d)
    if sgd := sections.get("sgd"):
        # Costs and soft labels train two classes as two rows, where coef has one.
        _require_numbers(sgd, "weights", (d + 1, rows), *([(d + 1, 2)] if rows == 1 else []))
        if sgd["totals"] is not None:
            _require_numbers(sgd, "totals", sgd["weights"].shape)
        for key in ("squares", "scales", "offsets"):
            _require_numbers(sgd, key, (d + 1,))
        if not all(isinstance(sgd[k], int) and sgd[k] >= 0 for k in ("seed", "steps", "epochs")):
            raise ValueError("seed, steps and epochs are not all counts")
    if path := sections.get("path"):
        _require_numbers(path, "scores", np.shape(path["Cs"]))
        _require_numbers(path, "fold_scores", (len(path["fold_scores"]), len(path["Cs"])))


def _check_table(encoding: dict[str, Any], file: dict[str, Any], d: int) -> None:
    count, categories = len(encoding["columns"]), encoding["categories"]
    _require_numbers(encoding, "fills", (count,))
    if encoding["flagged"].dtype != bool or encoding["flagged"].shape != (count,):
        raise ValueError("flagged does not have a flag for each column")
    if list(categories) != [place for place in range(count) if place in categories]:
        raise ValueError("categories are not those of columns, in order")
    features = count - len(categories) + sum(map(len, categories.values()))
    if features + encoding["flagged"].sum() != d:
        raise ValueError(f"its columns do not give the {d} features that coef needs")
    if not {*encoding["columns"], file["target"]} <= set(file["columns"]):
        raise ValueError("its columns are not all among those of its file")


def _require_numbers(section: dict[str, Any], key: str, *shapes: tuple[int, ...]) -> None:
    array = section[key]
    if not isinstance(array, np.ndarray) or array.dtype.kind != "f":
        raise ValueError(f"{key} is not an array of floats")
    if array.shape not in shapes:
        raise ValueError(f"{key} has the shape {array.shape}, where the rest needs {shapes[0]}")
    if not np.isfinite(array).all():
        raise ValueError(f"{key} contains NaN or infinity")
