"""Which reader a data file needs."""

import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

from gpulin.cli.readers.dataset import Dataset, Request, open_data
from gpulin.cli.readers.npz import read_npz
from gpulin.cli.readers.svmlight import read_svmlight

SVMLIGHT_ROW = re.compile(rb"([^\s,;|]*|\d+(,\d+)+)(\s+qid:\d+)?(\s+-?\d+:[^\s:,;|]+)+\s*")


def read_dataset(path: Path, request: Request) -> Dataset:
    """X is finite and has the requested features. A ValueError names the file and the cause."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe, not a file")
    with blaming(path):
        kind = _format_of(path)
        if kind in ("csv", "parquet"):
            from gpulin.cli.readers import tables

            return (tables.read_csv if kind == "csv" else tables.read_parquet)(path, request)
        columns = request.target or request.weights or request.groups or request.ignore
        if request.features is None and columns:
            options = "--groups" if request.groups else "--target, --weights or --ignore"
            raise ValueError(f"{kind} files have no columns for {options}")
        return (read_npz if kind == "npz" else read_svmlight)(path, request)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {getattr(error, 'encoding', 'utf-16').upper()} text; save it as UTF-8, "
            "or for a table give --encoding"
        ) from error
    except (EOFError, BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    except (ValueError, OSError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _format_of(path: Path) -> str:
    """By contents first: svmlight files have no ending of their own, and tables have many."""
    ending = path.suffix.lower()
    with open_data(path) as file:
        start = file.read(6)
        if ending in (".xlsx", ".xls", ".ods"):
            raise ValueError("workbooks are not read; save the sheet as CSV")
        if start == b"\x93NUMPY":
            raise ValueError("it holds one array; write it with numpy.savez(path, X=X, y=y)")
        if start.startswith(b"PK\x03\x04") or ending == ".npz":
            return "npz"
        if start.startswith(b"PAR1\x15") or ending == ".parquet":
            return "parquet"
        if {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes[-2:]}:
            return "csv"
        file.seek(0)
        rows = (row for line in file if (row := line.partition(b"#")[0].strip()))
        named = ending in (".svm", ".libsvm", ".svmlight")
        return "svmlight" if named or any(map(SVMLIGHT_ROW.fullmatch, islice(rows, 100))) else "csv"
