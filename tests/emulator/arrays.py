"""Emulated device arrays. They compute with NumPy, and refuse what CuPy's arrays refuse."""

import operator
import threading
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.emulator import cupy_rules

exposed_extents = {}
"""The bounds of arrays whose address was lately taken, for pointers that travel in a struct."""

traffic = threading.local()
"""`waits` counts this thread's reads of device values by the host."""


def count_wait():
    traffic.waits = getattr(traffic, "waits", 0) + 1


def wrap(result):
    if isinstance(result, np.ndarray | np.generic):
        return DeviceArray(np.asarray(result))
    if isinstance(result, tuple | list):
        return (list if isinstance(result, list) else tuple)(map(wrap, result))
    return result


def unwrap(value, host_allowed=False):
    if isinstance(value, DeviceArray):
        return value.host
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("Unsupported type <class 'numpy.ndarray'> beside a device array")
    if type(value) in (tuple, list):
        return type(value)(unwrap(item, host_allowed) for item in value)
    return value


def compute(function, arguments, keywords, host_allowed=False):
    """Call NumPy as a card would: without floating-point warnings, and with device results."""
    with np.errstate(all="ignore"):
        result = function(
            *unwrap(arguments, host_allowed),
            **{name: unwrap(value, host_allowed) for name, value in keywords.items()},
        )
    for given in (*arguments, keywords.get("out")):
        if isinstance(given, DeviceArray) and result is given.host:
            return given
    return wrap(result)


def in_c_order(result):
    if not isinstance(result, DeviceArray) or result.host.flags.c_contiguous:
        return result
    return DeviceArray(result.host.copy())


def _flush_subnormals(result):
    """CuPy compiles every kernel with -ftz."""
    if isinstance(result, DeviceArray) and result.dtype == np.float32:
        result.host[np.abs(result.host) < np.finfo(np.float32).tiny] *= 0


def apply_ufunc(ufunc, method, inputs, keywords):
    cupy_rules.check_ufunc(ufunc, method, inputs, keywords)
    if isinstance(keywords.get("out"), tuple) and len(keywords["out"]) == 1:
        keywords["out"] = keywords["out"][0]
    if method == "at" and ufunc in (np.maximum, np.minimum) and inputs[0].dtype == np.float64:
        inputs = (*inputs[:2], inputs[2].astype(np.float32))  # as CuPy's atomics round them
    result = compute(getattr(ufunc, method), inputs, keywords)
    _flush_subnormals(result)
    return result if "out" in keywords else in_c_order(result)


class DeviceArray:
    __slots__ = ("__weakref__", "host")
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, host):
        if host.dtype.kind in "OUSMm":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self.host = host

    shape = property(lambda self: self.host.shape)
    strides = property(lambda self: self.host.strides)
    dtype = property(lambda self: self.host.dtype)
    ndim = property(lambda self: self.host.ndim)
    size = property(lambda self: self.host.size)
    itemsize = property(lambda self: self.host.itemsize)
    nbytes = property(lambda self: self.host.nbytes)
    T = property(lambda self: DeviceArray(self.host.T))
    mT = property(lambda self: DeviceArray(self.host.mT))

    @property
    def flags(self):
        return SimpleNamespace(
            **{name: getattr(self.host.flags, name) for name in cupy_rules.FLAGS}
        )

    @property
    def data(self):
        exposed_extents.pop(self.host.ctypes.data, None)
        if len(exposed_extents) > 4096:  # only the oldest go: a launch may be about to use the rest
            for address in list(exposed_extents)[:2048]:
                exposed_extents.pop(address, None)
        exposed_extents[self.host.ctypes.data] = byte_bounds(self.host)
        return SimpleNamespace(ptr=self.host.ctypes.data)

    def __dlpack_device__(self):
        return (2, 0)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return apply_ufunc(ufunc, method, inputs, keywords)

    def __array_function__(self, function, types, arguments, keywords):
        from tests.emulator.namespace import XP

        try:
            counterpart = operator.attrgetter(f"{function.__module__}.{function.__name__}"[6:])(XP)
        except AttributeError:
            return NotImplemented
        return counterpart(*arguments, **keywords)

    def __getattr__(self, name):
        if name not in cupy_rules.METHODS:
            raise AttributeError(f"a CuPy array has no attribute {name!r}")

        def method(*arguments, **keywords):
            cupy_rules.check_keywords(name, keywords)
            return compute(getattr(np.ndarray, name), (self, *arguments), keywords)

        return method

    def get(self, order="C"):
        count_wait()
        return self.host.copy(order)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, DeviceArray) and part.dtype == bool for part in key):
            count_wait()  # for the size of the result
        # With an ellipsis, one element comes as a 0-d view.
        rest = () if any(part is Ellipsis for part in key) else (Ellipsis,)
        key = unwrap(key, host_allowed=True)
        found = DeviceArray(self.host[(*key, *rest)])
        return in_c_order(found) if any(isinstance(part, np.ndarray) for part in key) else found

    def __setitem__(self, key, value):
        if isinstance(value, list | tuple):
            raise TypeError("a device array cannot be filled from a list")
        with np.errstate(all="ignore"):
            self.host[unwrap(key, host_allowed=True)] = unwrap(value)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, specification):
        return format(self.get(), specification)

    def __repr__(self):
        return f"DeviceArray({self.host!r})"

    def __reduce__(self):
        return DeviceArray, (self.host,)


def _define_operators():
    def define(name, ufunc, inputs, in_place=False):
        def method(self, *other):
            return apply_ufunc(
                ufunc, "__call__", inputs(self, *other), {"out": self} if in_place else {}
            )

        setattr(DeviceArray, f"__{name}__", method)

    arithmetic = {
        "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
        "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
        "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
        "lshift": np.left_shift, "rshift": np.right_shift,
    }  # fmt: skip
    others = {
        "lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal,
        "gt": np.greater, "ge": np.greater_equal,
        "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
    }  # fmt: skip
    for name, ufunc in (arithmetic | others).items():
        define(name, ufunc, lambda *inputs: inputs)
    for name, ufunc in arithmetic.items():
        define(f"r{name}", ufunc, lambda self, other: (other, self))
        define(f"i{name}", ufunc, lambda *inputs: inputs, in_place=True)


_define_operators()
