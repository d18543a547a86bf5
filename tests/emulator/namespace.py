"""The emulated card's `xp`: NumPy's functions on device arrays, within what CuPy offers."""

import importlib.util
import inspect
from functools import cache, partial
from operator import attrgetter

import numpy as np

from tests.emulator import cupy_rules
from tests.emulator.arrays import DeviceArray, apply_ufunc, compute, count_wait

POISON_BYTES = 64 << 20
"""Larger arrays are left as they come, so that pages that are never touched cost nothing."""


@cache
def _cupy_signature(name):
    """None where CuPy is not installed, or does not say."""
    if importlib.util.find_spec("cupy") is None:
        return None
    try:
        return inspect.signature(attrgetter(name)(importlib.import_module("cupy")))
    except (TypeError, ValueError):
        return None


def _poisoned(create, *arguments, **keywords):
    array = create(*arguments, **keywords)
    if array.nbytes <= POISON_BYTES:
        array.ravel("K").view(np.uint8).fill(0xFF)  # NaN, or -1
    return array


def _copied_from_host(create, array, *arguments, **keywords):
    if isinstance(array, np.ndarray):
        array = array.copy("K")
    return create(array, *arguments, **keywords)


def _silent(factorise, A, *arguments):
    """CuPy does not raise for a singular or indefinite matrix, unless asked to."""
    try:
        return factorise(A, *arguments)
    except np.linalg.LinAlgError:
        return np.full_like(arguments[0] if arguments else A, np.nan)


def _stable_argsort(array, axis=-1, kind=None):
    return np.argsort(array, axis, kind="stable")


def _call(name, function, *arguments, **keywords):
    cupy_rules.check_keywords(name, keywords)
    if signature := _cupy_signature(name):
        signature.bind(*arguments, **keywords)
    if name in cupy_rules.WAIT_FOR_THE_CARD:
        count_wait()
    takes_host = name in cupy_rules.TAKE_HOST_ARRAYS
    if takes_host and not isinstance(arguments[0], DeviceArray):
        function = partial(_copied_from_host, function)
    return compute(function, arguments, keywords, takes_host)


class _Ufunc:
    def __init__(self, ufunc):
        self.ufunc = ufunc

    def __call__(self, *inputs, **keywords):
        return apply_ufunc(self.ufunc, "__call__", inputs, keywords)

    def __getattr__(self, method):
        return lambda *inputs, **keywords: apply_ufunc(self.ufunc, method, inputs, keywords)


class Namespace:
    ndarray = DeviceArray

    def __init__(self, module, prefix):
        self._module, self._prefix = module, prefix

    def asnumpy(self, array):
        return array.get() if isinstance(array, DeviceArray) else np.asarray(array)

    def __getattr__(self, short_name):
        name = self._prefix + short_name
        if name in cupy_rules.MISSING or short_name.startswith("_"):
            raise AttributeError(f"module 'cupy' has no attribute {name!r}")
        found = getattr(self._module, short_name)
        if inspect.ismodule(found):
            if found is not np.linalg:
                raise AttributeError(f"cupy.{name} is not emulated")
            found = Namespace(found, f"{name}.")
        elif isinstance(found, np.ufunc):
            found = _Ufunc(found)
        elif callable(found) and not isinstance(found, type):
            if name in ("empty", "empty_like"):
                found = partial(_poisoned, found)
            elif name in ("linalg.cholesky", "linalg.solve", "linalg.inv"):
                found = partial(_silent, found)
            found = partial(_call, name, _stable_argsort if name == "argsort" else found)
        setattr(self, short_name, found)
        return found


XP = Namespace(np, "")
