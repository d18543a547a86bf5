"""The emulated card's `xp`: NumPy's functions on device arrays, within what CuPy offers."""

import importlib.util
import inspect
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from operator import attrgetter

import numpy as np

from tests.emulator import cupy_rules
from tests.emulator.arrays import DeviceArray, apply_ufunc, compute, count_wait, in_c_order

POISON_BYTES = 64 << 20
"""Larger arrays are left as they come, so that pages that are never touched cost nothing."""

_linalg_raises = ContextVar("linalg_raises", default=False)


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


@contextmanager
def linalg_raising():
    previous = _linalg_raises.set(True)
    try:
        yield
    finally:
        _linalg_raises.reset(previous)


def _silent(factorise, A, *arguments):
    """Unless asked to raise, CuPy returns unfinished work, which need not hold a NaN."""
    try:
        return factorise(A, *arguments)
    except np.linalg.LinAlgError:
        if _linalg_raises.get():
            raise
        return np.tril(A) if not arguments else arguments[0].copy()


def _stable_argsort(array, axis=-1, kind=None):
    if kind not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return np.argsort(array, axis, kind="stable")


def _arange(start, stop=None, step=1, dtype=None):
    if dtype is not None:
        np.dtype(dtype).type(step)  # as CuPy does, so an unsigned range cannot descend
    return np.arange(*((0, start) if stop is None else (start, stop)), step, dtype)


_STRICTER = {"argsort": _stable_argsort, "arange": _arange}


def _check_operands(name, first):
    """CuPy converts no host value that stands where an array should, alone or in a sequence."""
    items = first if isinstance(first, list | tuple) else [first]
    on_device = [isinstance(item, DeviceArray) for item in items]
    if not all(on_device) and (any(on_device) or name not in cupy_rules.NEED_NO_ARRAY):
        raise TypeError(f"CuPy's {name} was given a host value in place of an array")


def _call(name, function, *arguments, **keywords):
    cupy_rules.check_keywords(name, keywords)
    if signature := _cupy_signature(name):
        signature.bind(*arguments, **keywords)
    _check_operands(name, arguments[1:] if name == "einsum" else arguments[0])
    if name in cupy_rules.WAIT_FOR_THE_CARD:
        count_wait()
    takes_host = name in cupy_rules.TAKE_HOST_ARRAYS
    if takes_host and not isinstance(arguments[0], DeviceArray):
        function = partial(_copied_from_host, function)
    result = compute(function, arguments, keywords, takes_host)
    reordered = name in cupy_rules.ALWAYS_C_ORDER and "out" not in keywords
    return in_c_order(result) if reordered else result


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
            found = partial(_call, name, _STRICTER.get(name, found))
        setattr(self, short_name, found)
        return found


XP = Namespace(np, "")
