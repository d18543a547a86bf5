import gzip
import sys

import duckdb
import numpy as np
import pytest

from gpulin.cli.readers.dataset import Features, Request
from gpulin.cli.readers.formats import read_dataset
from gpulin.cli.readers.text import SAMPLE_ROWS

HEADER = "länge,width,kind\n"
ROWS = "1.5,20,007\n-2.25,31,é\n3,1200,007\n4.5,7,é\n5e-1,8,007\n"
CLEAN = HEADER + ROWS
X = [[1.5, 20], [-2.25, 31], [3, 1200], [4.5, 7], [0.5, 8]]
y = ["007", "é", "007", "é", "007"]
FEATURES = Features(2, ("länge", "width"))
MANY = CLEAN + ROWS * SAMPLE_ROWS  # longer than any sample
AFTER_MANY = MANY.count("\n") + 1


def european(text):
    return text.replace(",", ";").replace(".", ",")


def each_line(form, text=CLEAN):
    return "".join(form.format(line) + "\n" for line in text.splitlines())


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv", **request):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(path, Request(**request))

    return read


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": european(CLEAN),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": each_line('"{}"', CLEAN.replace(",", '","')),
    "title": "Flowers, spring\nexported today\n\n" + european(CLEAN),
    "padded title": "Flowers,,\n,,\n" + CLEAN,
    "quote in the title": '"Iris" data\n' + CLEAN,
    "sep line": "sep=;\n" + european(CLEAN),
    "blank rows": "\n" + each_line("{}\n\n  \n,,"),
    "empty margins": each_line(",{},"),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "European thousands": european(CLEAN).replace("1200", "1.200"),
    "spaced thousands": CLEAN.replace("1200", "1\N{NO-BREAK SPACE}200"),
    "typographic minus": CLEAN.replace("-2", "−2"),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_table_reads_the_same_however_it_was_saved(form, read):
    data = read(SAME_TABLE[form])
    assert (data.X.tolist(), data.y.tolist(), data.features) == (X, y, FEATURES)


@pytest.mark.parametrize("content", [ROWS, european(ROWS), "\ufeff" + ROWS, "A title\n" + ROWS])
def test_without_a_header_no_row_is_lost(content, read):
    data = read(content)
    assert (data.X.tolist(), data.y.tolist(), data.features) == (X, y, Features(2))


@pytest.mark.parametrize("name", ["DATA.CSV", "data.txt", "a=1/it's [1].csv", "data.csv.gz"])
def test_any_file_name(name, read):
    content = gzip.compress(CLEAN.encode()) if name.endswith("gz") else CLEAN
    assert read(content, name).X.tolist() == X


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_another_encoding_must_be_named(encoding, read):
    with pytest.raises(ValueError, match=r"not UTF-8 text.*--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding).y.tolist() == y


@pytest.mark.parametrize(
    "labels", [["007", "7"], ["1.0", "1.50"], ["TRUE", "no"], ["2020-01-02", "NA"], ["#1", "+1"]]
)
def test_labels_stay_as_typed(labels, read):
    content = "kind,x\n" + "".join(f"{label},{k}\n" for k, label in enumerate(labels * 2))
    assert read(content, target="KIND").y.tolist() == labels * 2


@pytest.mark.parametrize("twin", ["É", "e\N{COMBINING ACUTE ACCENT}", "é."])
def test_labels_that_look_alike_are_pointed_out(twin, read):
    with pytest.warns(UserWarning, match="taken as two classes"):
        assert read(f"{CLEAN}1,2,{twin}\n").y[-1] == twin


def test_a_quoted_label_may_hold_anything(read):
    assert read(CLEAN + '1,2,"a,\n""b"""\n').y[-1] == 'a,\n"b"'


def test_whole_numbers_are_labels_in_numeric_order_and_flags_are_features(read):
    data = read("label,flag\n10,True\n9,false\n")
    assert np.unique(data.y).tolist() == [9, 10] and data.X.tolist() == [[1], [0]]


def test_a_fraction_after_many_integers_is_not_rounded(read):
    assert read("a,b\n" + "1,x\n" * 30_000 + "0.5,y\n").X[-1] == 0.5


def test_a_data_frames_own_names_and_row_numbers(read):
    assert read("0,1,kind\n" + ROWS).features.names == ("0", "1")
    with pytest.warns(UserWarning, match="leaving out column 1"):
        assert read("," + HEADER + each_line("9,{}", ROWS)).X.tolist() == X


@pytest.mark.parametrize(
    ("content", "request_", "message"),
    [
        ("", {}, "is empty"),
        (HEADER, {}, "no rows"),
        (CLEAN, {"target": "knid"}, "'knid' is not a column; the columns are 'länge', 'width'"),
        (CLEAN, {"target": "width"}, "line 3, column 'kind': 'é' is not a finite number"),
        ("id,x,y\nann,1,a\nbob,2,b\n", {}, "line 2, column 'id': 'ann' .* --ignore"),
        (CLEAN + "\n1,,é\n", {}, "line 8, column 'width' is empty"),
        ("1.5,,\n" + ROWS, {}, "line 1, column '2' is empty"),
        (CLEAN + "1,2\n", {}, "line 7, column 'kind' is empty"),
        (HEADER + "NA,NA,é\n" + ROWS, {}, "line 2, column 'länge': 'NA'"),
        (CLEAN + "1,2,é,4\n", {}, "line 7 has a cell outside"),
        (MANY + "1,2,é,4,5,6\n", {}, f"line {AFTER_MANY} has a cell outside"),
        (MANY + "1,inf,é\n", {}, f"line {AFTER_MANY}, column 'width': 'inf'"),
        (european(MANY) + "1.5;2;é\n", {}, f"line {AFTER_MANY}, column 'länge': '1.5'"),
        (MANY + '1,2,"é\n3,4,é\n', {}, f"line {AFTER_MANY} has an unmatched quote"),
        ("width,kind\n" + ROWS, {}, "column 3 has no name"),
        ("a,a,kind\n" + ROWS, {}, "2 columns are named 'a'"),
        ("a;b\n1.200;x\n3;y\n", {}, "'1.200' in line 2 may have decimals or thousands"),
        ("a;b\n1.5;x\n3,5;y\n", {}, "both decimal marks"),
        ("oops,20,007\n" + ROWS, {}, "line 1 may be names or data"),
        ("0,1,2,3\n" + "5,3,1,0\n" * 3, {}, "line 1 may be names or data"),
        (ROWS.replace(",", " "), {}, "--delimiter"),
        (
            CLEAN,
            {"features": Features(1, ("height",))},
            "lacks the training file's column 'height'",
        ),
        ("1,2,3\n4,5,6\n", {"features": Features(2), "labelled": False}, "3 feature columns"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_place(content, request_, message, read):
    with pytest.raises(ValueError, match=rf"data\.csv.*{message}"):
        read(content, **request_)


def test_options_settle_what_is_in_doubt(read):
    assert read("a;b\n1.200;x\n", decimal=",").X == 1200
    assert read("a;b\n1.200;x\n", decimal=".").X == 1.2
    assert len(read("0,1,2,3\n5,3,1,0\n", header=False).X) == 2
    assert len(read("0,1,2,3\n5,3,1,0\n", header=True).X) == 1
    assert read(ROWS.replace(",", " "), delimiter=" ").X.tolist() == X
    data = read("7,1,2,3\n8,4,5,6\n", target="1", ignore=("2",), weights="4")
    assert (data.y.tolist(), data.X.tolist(), data.weights.tolist()) == ([7, 8], [[2], [5]], [3, 6])


@pytest.mark.parametrize("content", ["WIDTH,note,länge\n20,,1.5\n", "1.5,20\n", "é,1.5,20\n"])
def test_prediction_finds_the_features_by_name_or_else_by_place(content, read):
    assert read(content, features=FEATURES, labelled=False).X.tolist() == X[:1]


@pytest.fixture
def parquet(tmp_path):
    def parquet(columns, **request):
        path = tmp_path / "data.parquet"
        duckdb.connect().execute(f"COPY (SELECT {columns} FROM range(3) t(i)) TO '{path}'")
        return read_dataset(path, Request(**request))

    return parquet


def test_parquet_with_an_embedding(parquet):
    data = parquet("""'00' || i AS label, [i, 0.5]::FLOAT[] AS "e""x", i = 1 AS flag""")
    assert data.X.dtype == np.float32 and data.X[1].tolist() == [1, 0.5, 1]
    assert data.y.tolist() == ["000", "001", "002"]
    assert data.features.names == ('e"x[0]', 'e"x[1]', "flag")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("nullif(i, 1) AS x, i AS y", "row 2, column 'x' is empty"),
        ("i AS x, nullif(i, 2) AS y", "row 3, column 'y' is empty"),
        ("DATE '2020-01-02' AS x, i AS y", "row 1, column 'x': '2020-01-02'"),
        ("range(3 - i) AS x, i AS y", r"row 2, column 'x\[2\]' is empty"),
    ],
)
def test_a_fault_in_parquet_is_named(columns, message, parquet):
    with pytest.raises(ValueError, match=message):
        parquet(columns)


def test_without_pandas_the_install_command_is_given(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.delitem(sys.modules, "gpulin.cli.readers.delimited", raising=False)
    with pytest.raises(ImportError, match=r'pip install "\.\[tables\]"'):
        read(CLEAN)
