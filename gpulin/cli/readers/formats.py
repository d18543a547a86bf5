"""Which reader a data file needs."""

import lzma
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from gpulin.cli.readers.dataset import Dataset, Request, open_data
from gpulin.cli.readers.faults import Faults
from gpulin.cli.readers.npz import read_npz
from gpulin.cli.readers.svmlight import QUERY, QUERY_OPTIONS, read_svmlight
from gpulin.cli.readers.tables import Table, read_table

COLUMN_OPTIONS = (*QUERY_OPTIONS, "target", "weights", "feature", "categorical")
SVMLIGHT_ROW = re.compile(rb"([^\s,;|]*|\d+(,\d+)+)(\s+qid:\d+)?(\s+-?\d+:[^\s:,;|]+)+\s*")
ARFF = re.compile(rb"(\s|%[^\n]*\n)*@relation\s", re.IGNORECASE)
JSON_OBJECT, JSON_LIST = re.compile(rb'\s*\{\s*"'), re.compile(rb"\s*\[\s*[{\[]")


def read_dataset(path: Path, request: Request) -> Dataset:
    """X is finite and has the requested features. A ValueError names the file and the cause."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe, not a file")
    with blaming(path):
        kind = _format_of(path)
        if kind not in ("npz", "svmlight"):
            return read_table(_table(path, kind, request), request)
        for option in COLUMN_OPTIONS:
            given = np.ravel(getattr(request, option) or [])
            needed = request.features is None or option in ("candidates", "keep")
            query = kind == "svmlight" and option in QUERY_OPTIONS and set(given) == {QUERY}
            if len(given) and needed and not query:
                raise ValueError(f"{kind} files have no columns for --{option}")
        return (read_npz if kind == "npz" else read_svmlight)(path, request)


def _table(path: Path, kind: str, request: Request) -> Table:
    try:
        if kind == "CSV":
            from gpulin.cli.readers.delimited import DelimitedTable

            return DelimitedTable(path, request)
        from gpulin.cli.readers.arrow import ArrowTable

        return ArrowTable(path, kind)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'{kind} files need {error.name}: in gpulin\'s folder, run pip install ".[tables]"'
        ) from error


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
    except Faults as error:
        raise Faults([f"{path}: {line}" for line in error.faults]) from error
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
            return "Parquet"
        file.seek(0)
        opening = file.read(1 << 16).removeprefix(BOM_UTF8)
        endings = {suffix.lower() for suffix in path.suffixes[-2:]}
        if ".arff" in endings or ARFF.match(opening):
            raise ValueError("ARFF files are not read; save the table as CSV")
        if endings & {".jsonl", ".ndjson"} or JSON_OBJECT.match(opening):
            return "JSON Lines"
        if ".json" in endings or JSON_LIST.match(opening):
            raise ValueError("JSON is read only as JSON Lines, with an object on each line")
        if endings & {".csv", ".tsv"}:
            return "CSV"
        file.seek(0)
        rows = (row for line in file if (row := line.partition(b"#")[0].strip()))
        named = ending in (".svm", ".libsvm", ".svmlight")
        return "svmlight" if named or any(map(SVMLIGHT_ROW.fullmatch, islice(rows, 100))) else "CSV"
