"""Where CuPy offers less than NumPy. A test compares these lists with the installed CuPy."""

import numpy as np


def _names(text):
    return frozenset(text.split())


FLAGS = _names("c_contiguous f_contiguous owndata")

METHODS = _names(
    """all any argmax argmin argpartition argsort astype choose clip compress copy cumprod cumsum
    diagonal dot fill flatten max mean min nonzero partition prod put ravel repeat reshape round
    searchsorted sort squeeze std sum swapaxes take trace transpose var view"""
)

MISSING = _names(
    """block bmat busday_count busday_offset datetime_as_string is_busday
    einsum_path errstate frompyfunc geomspace geterr histogram_bin_edges insert isnat
    matvec nanpercentile nanquantile ndenumerate nditer polyder polydiv polyint seterr spacing
    unstack vecdot vecmat linalg.diagonal linalg.matrix_norm linalg.multi_dot linalg.outer
    linalg.svdvals linalg.trace linalg.vecdot linalg.vector_norm"""
)

MISSING_KEYWORDS = _names("initial like stable subok where")
"""No function or method of CuPy's takes these, `copyto`'s `where` aside."""

TAKE_HOST_ARRAYS = _names("array asanyarray asarray")

NEED_NO_ARRAY = TAKE_HOST_ARRAYS | _names(
    "arange empty eye full identity linspace ones result_type zeros"
)

ALWAYS_C_ORDER = _names("clip concatenate cumsum einsum outer repeat sort stack take where")
"""As are the results of ufuncs and of indexing by arrays. NumPy follows its operands' order."""

WAIT_FOR_THE_CARD = _names("argwhere bincount flatnonzero nonzero unique")
"""The size of their result depends on the values."""

_UFUNC_METHODS = {
    "reduce": _names("add multiply maximum minimum"),
    "accumulate": _names("add multiply"),
    "reduceat": _names("add"),
    "at": _names("add subtract maximum minimum bitwise_and bitwise_or bitwise_xor"),
}


def check_keywords(name, keywords):
    refused = MISSING_KEYWORDS.intersection(keywords) - ({"where"} if name == "copyto" else set())
    if refused:
        raise TypeError(f"CuPy's {name} takes no keyword {min(refused)!r}")


def check_ufunc(ufunc, method, inputs, keywords):
    name = ufunc.__name__
    if name in MISSING or getattr(np, name, None) is not ufunc:
        raise TypeError(f"CuPy has no ufunc {name}")
    if name not in _UFUNC_METHODS.get(method, {name}):
        raise TypeError(f"CuPy has no {name}.{method}")
    if method == "__call__" and any(isinstance(x, list | tuple) for x in inputs):
        raise TypeError(f"CuPy's {name} does not take a list")
    allowed = (
        {"out", "dtype", "casting"}
        if method == "__call__"
        else {"out", "dtype", "axis", "keepdims"}
    )
    if refused := set(keywords) - allowed:
        raise TypeError(f"CuPy's {name} takes no keyword {min(refused)!r}")
