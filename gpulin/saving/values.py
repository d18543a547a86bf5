"""Labels and options as JSON, with their arrays kept apart. docs/saved-models.md lists the forms.

What JSON lacks is an object with one key, which names its kind. Only these kinds are ever built.
"""

import json
import math
import os
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np

from gpulin.arrays import on_host

MICROSECOND = timedelta(microseconds=1)

# The kind, its type, and its way to JSON and back. A datetime is a date too, so it comes first.
SCALARS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime, lambda moment: moment.isoformat(), datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "microseconds": (timedelta, lambda span: span // MICROSECOND, lambda n: n * MICROSECOND),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, Fraction.as_integer_ratio, lambda pair: Fraction(*map(int, pair))),
    "uuid": (UUID, str, UUID),
    "path": (os.PathLike, os.fspath, Path),
}
BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
OBJECT_DTYPES = ("O", "T")  # T is NumPy's text of any length


def encode(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. Its arrays go into `arrays`, under names that start with `name`."""
    if isinstance(value, np.generic):
        return {"numpy_scalar": _encode_array(np.asarray(value), name, arrays)}
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list):
        return [encode(item, f"{name}.{place}", arrays) for place, item in enumerate(value)]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value), name, arrays)}
    if isinstance(value, dict):
        return {"dict": encode([list(pair) for pair in value.items()], name, arrays)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": encode(_known(value.get_state(legacy=False)), name, arrays)}
    if isinstance(value, np.random.Generator):
        return {"generator": encode(_known(value.bit_generator.state), name, arrays)}
    if hasattr(value, "shape"):
        array = on_host(value)
        return _encode_array(array.toarray() if hasattr(array, "toarray") else array, name, arrays)
    for kind, (holder, to_json, from_json) in SCALARS.items():
        # pandas' times are subclasses with nanoseconds, which would be lost.
        if isinstance(value, holder) and (
            kind in ("float", "path") or from_json(to_json(value)) == value
        ):
            return {kind: to_json(value)}
    raise ValueError(f"a model file cannot hold {value!r}, a {type(value).__name__}")


def _encode_array(array: np.ndarray, name: str, arrays: dict[str, np.ndarray]) -> Any:
    dtype = array.dtype
    if dtype.kind in OBJECT_DTYPES:
        # As a tensor, because safetensors limits its header to 100 MB.
        text = json.dumps(encode(array.ravel().tolist(), name, arrays))
        arrays[name] = np.frombuffer(text.encode(), np.uint8)
        return {"objects": [name, dtype.kind, array.shape]}
    if dtype.kind in "USMm":
        dtype = dtype.newbyteorder("<")
        arrays[name] = np.frombuffer(array.astype(dtype).tobytes(), np.uint8)
        return {"packed": [name, dtype.str, array.shape]}
    if dtype.name == "bfloat16":
        array = array.astype(np.float32)
    elif dtype.kind not in "fiub" or dtype.itemsize > 8:
        raise ValueError(f"a model file cannot hold the dtype {dtype}")
    name = next((known for known, stored in arrays.items() if stored is array), name)
    arrays[name] = array
    return {"array": name}


def decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    match kind, decode(content, arrays):
        case "array", str(name):
            return arrays[name]
        case "packed", [name, dtype, shape] if np.dtype(dtype).kind in "USMm":
            return arrays[name].view(dtype).reshape(shape)
        case "objects", [name, dtype, shape] if dtype in OBJECT_DTYPES:
            items = decode(json.loads(arrays[name].tobytes()), arrays)
            return np.fromiter(items, object, len(items)).astype(dtype).reshape(shape)
        case "numpy_scalar", np.ndarray() as array:
            return array[()]
        case "tuple", list(items):
            return tuple(items)
        case "dict", list(pairs):
            return dict(pairs)
        case "generator" | "random_state", dict(state):
            bits = getattr(np.random, _known(state)["bit_generator"])()
            if kind == "generator":
                bits.state = state
                return np.random.Generator(bits)
            (random := np.random.RandomState(bits)).set_state(state)
            return random
        case _, content if kind in SCALARS:
            return SCALARS[kind][2](content)
    raise ValueError(f"it has a malformed or unknown value of the kind {kind!r}")


def _known(state: Any) -> Any:
    """NumPy indexes memory by a state's positions without checking them."""
    if state["bit_generator"] not in BIT_GENERATORS:
        raise ValueError(f"a model file cannot hold the generator {state['bit_generator']!r}")
    if not 0 <= state["state"].get("pos", 0) <= 624 or state.get("buffer_pos", 0) < 0:
        raise ValueError("the random state's position is out of range")
    return state
