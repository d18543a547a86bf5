import gzip
import sys

import duckdb
import numpy as np
import pytest

from gpulin.cli.readers.dataset import Features, Request
from gpulin.cli.readers.formats import read_dataset
from gpulin.cli.readers.text import SAMPLE_ROWS
from gpulin.inputs.encoding import side_by_side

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
    "runs of spaces": each_line("  {} ", CLEAN.replace(",", "   ")),
    "spaces and a tab": "länge  width\tkind\n" + ROWS.replace(",0", "\t0").replace(",", " "),
    "uneven tabs": CLEAN.replace(",", "\t").replace("\t7", "\t\t7"),
    "a title of three words above tabs": "Flowers in spring\n" + CLEAN.replace(",", "\t"),
    "spaces and decimal commas": european(CLEAN).replace(";", " "),
    "a comment of many words": "# these are, of course, not, all\n" + CLEAN,
    "some trailing commas": CLEAN.replace("é\n", "é,\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "a currency": CLEAN.replace("1.5", "$1.50").replace("-2.25", "($2.25)"),
    "a percentage": CLEAN.replace("1.5", "150%"),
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
    "labels", [["007", "7"], ["1.0", "1.50"], ["TRUE", "no"], ["2020-01-02", "None"], ["#1", "+1"]]
)
@pytest.mark.filterwarnings("ignore:.*two classes")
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


def test_codes_after_many_words_stay_as_typed(read):
    data = read("c,label\n" + "a,x\nb,y\n" * 5000 + "007,010\n" * 300_000)
    assert data.features.names == ("c=007", "c=a", "c=b") and set(data.y) == {"x", "y", "010"}


def test_a_fraction_after_many_integers_is_not_rounded(read):
    assert read("a,b\n" + "1,x\n" * 30_000 + "0.5,y\n").X[-1] == 0.5


def test_a_data_frames_own_names_and_row_numbers(read):
    assert read("0,1,kind\n" + ROWS).features.names == ("0", "1")
    assert read(",0,1,2\n0,5,3,1\n1,4,4,0\n").features.names == ("0", "1")


@pytest.mark.parametrize(
    "names", ["400,410,420,label", "400,410,420,kind", "402.1,410.7,433,kind", "400,410,420,430"]
)
def test_numbers_as_names_above_a_thousand_classes(names, read):
    rows = np.random.default_rng(0).random((1000, 3))
    body = "".join(
        f"{a:.4f},{b:.4f},{c:.4f},{'s' * names[-1].isalpha()}{k}\n"
        for k, (a, b, c) in enumerate(rows)
    )
    assert read(f"{names}\n{body}").features.names == tuple(names.split(",")[:3])
    assert read(body).X.shape == (1000, 3)


@pytest.mark.parametrize("header", ["cap,smell,kind\n", "Mushrooms\ncap,smell,kind\n", ""])
@pytest.mark.parametrize("first", ["flat,none,e\n", "flat,,e\n"])
def test_a_table_of_words_alone_loses_no_row(header, first, read):
    data = read(header + first + "bell,foul,p\nflat,none,e\nbell,none,e\n" * 3)
    assert len(data.y) == 10 and data.features.form.header == bool(header)


@pytest.mark.parametrize(
    ("content", "request_", "message"),
    [
        ("", {}, "is empty"),
        (HEADER, {}, "no rows"),
        (CLEAN, {"target": "knid"}, "'knid' is not a column; the columns are 'länge', 'width'"),
        (CLEAN + "\n1,oops,é\n", {}, "line 8, column 'width': 'oops' is not a finite number"),
        ("1.5,,\n" + ROWS, {}, "line 1, column '3': an empty cell is no label"),
        (CLEAN + "1,2\n", {}, "line 7 has 2 cells, where the table has 3"),
        (CLEAN + "1,2\n", {"target": "länge"}, "line 7 has 2 cells"),
        (CLEAN + "1,2,NA\n", {}, "line 7, column 'kind': 'NA' is no label; --drop-unlabelled"),
        ("x,y\n5,0\n7,1\n5,0.0\n7,1.0\n", {}, "'0' and '0.0', '1' and '1.0' are the same number"),
        (CLEAN, {"weights": "länge"}, "line 3, column 'länge': '-2.25' is not a weight"),
        (CLEAN + '1,2,"é\n3,4,é\n5,6,"é"\n', {}, "line 7 has an unmatched quote"),
        (HEADER + '1,2,"a\nb"\n' + ROWS + "1,x,é\n", {}, "line 9, column 'width': 'x'"),
        (HEADER + "1,,é\n", {"features": FEATURES}, "line 2, column 'width': a missing value"),
        ("@relation iris\n@attribute x numeric\n", {}, "ARFF files are not read"),
        ('[{"x": 1}]', {}, "JSON is read only as JSON Lines"),
        (CLEAN + "1,2,é,4\n", {}, "line 7 has a cell outside"),
        (MANY + "1,2,é,4,5,6\n", {}, f"line {AFTER_MANY} has a cell outside"),
        (MANY + "1,inf,é\n", {}, f"line {AFTER_MANY}, column 'width': 'inf'"),
        (european(MANY) + "1.5;2;é\n", {}, f"line {AFTER_MANY}, column 'länge': '1.5'"),
        (MANY + '1,2,"é\n3,4,é\n', {}, f"line {AFTER_MANY} has an unmatched quote"),
        ("width,kind\n" + ROWS, {}, "column 3 has no name"),
        ("a,a,kind\n" + ROWS, {}, "2 columns are named 'a'"),
        ("a;b\n1.200;x\n3;y\n", {}, "'1.200' in line 2 may have decimals or thousands"),
        ("a;b\n1.5;x\n3,5;y\n", {}, "both decimal marks"),
        ("0,1,rare\n" + "0,1,a\n1,0,b\n" * 3, {}, "line 1 may be names or data"),
        ('w\tt\n"\tp\na\tq\n"\tp\nb\tq\na\tq\nb\tq\n', {"header": True}, 'a lone "'),
        ("deck,kind\nd,d\n" + "top,a\nlow,b\n" * 5, {}, "line 2 looks like a second row of names"),
        ("Survey results\ndeck kind\n" + "top a\nlow b\n" * 5, {}, "line 2 looks like a second"),
        ("oops,20,007\n" + ROWS, {}, "line 1 may be names or data"),
        ("0,1,2,3\n" + "5,3,1,0\n" * 3, {}, "line 1 may be names or data"),
        (ROWS.replace(",", ":"), {}, "--delimiter"),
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


def test_all_faults_are_named_in_one_run(read):
    with pytest.raises(ValueError) as caught:
        read(MANY + "x,1,é\n1,y,é\nz,1,\n1,2,é,4\n")
    lines = [f"line {AFTER_MANY + k}" for k in range(4)]
    long, first, second, label = caught.value.faults
    assert lines[3] in long and lines[1] in second and f"{lines[2]}, column 'kind'" in label
    assert f"{lines[0]}, column 'länge': 'x'" in first and f"'z' in {lines[2]}" in first


def test_doubtful_labels_can_be_dropped_or_kept(read):
    content = "x,y\n5,1\n7,NA\n6,2\n8,1.0\n"
    assert read(content, verbatim=True).y.tolist() == ["1", "NA", "2", "1.0"]
    data = read(content.replace("1.0", ""), drop_unlabelled=True)
    assert (data.X.tolist(), data.y.tolist()) == ([[5], [6]], [1, 2])


def test_a_row_of_missing_values_is_predicted_and_an_empty_one_is_pointed_out(read):
    with pytest.warns(UserWarning) as warned:
        data = read(
            "länge,width\n1,2\nNA,NA\n,\n\n3,4\n", features=read(CLEAN).features, labelled=False
        )
    assert len(data.X) == 3 and "1 rows of empty cells, as line 4" in str(warned[0].message)


def test_json_lines(read):
    rows = (
        f'{{"länge": {a}, "width": {b}, "kind": "{k}"}}' for (a, b), k in zip(X, y, strict=True)
    )
    data = read("\n".join(rows), "data.txt")
    assert (data.X.tolist(), data.y.tolist(), data.features) == (X, y, FEATURES)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [0, 1, 3]])
@pytest.mark.parametrize("layout", "CF")
def test_large_columns_are_copied_only_if_they_are_no_matrix(order, layout, monkeypatch):
    monkeypatch.setattr("gpulin.inputs.encoding.LARGE_ENTRIES", 0)
    whole = np.arange(20.0).reshape(5, 4).copy(layout)
    found = side_by_side([whole[:, j] for j in order])
    assert found.tolist() == whole[:, order].tolist()
    assert np.shares_memory(found, whole) == (order == [0, 1, 2])


def test_a_wide_table(read):
    cells = np.random.default_rng(0).integers(99, size=(12, 3000))
    rows = [[f"g{j}" for j in range(3000)], *cells.astype(str)]
    data = read("\n".join(map(",".join, rows)))
    assert data.X.tolist() == cells[:, :-1].tolist()


def test_options_settle_what_is_in_doubt(read):
    assert read("a;b\n1.200;x\n", decimal=",").X == 1200
    assert read("a;b\n1.200;x\n", decimal=".").X == 1.2
    assert len(read("0,1,2,3\n5,3,1,0\n", header=False).X) == 2
    assert len(read("0,1,2,3\n5,3,1,0\n", header=True).X) == 1
    assert read(ROWS.replace(",", ":"), delimiter=":").X.tolist() == X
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
        ("1 / (i - 1) AS x, i AS y", "row 2, column 'x': 'inf'"),
        ("i AS x, nullif(i, 2) AS y", "row 3, column 'y': an empty cell"),
        ("range(3 - i) AS x, i AS y", "row 2, column 'x' has 2 of 3 numbers"),
    ],
)
def test_a_fault_in_parquet_is_named(columns, message, parquet):
    with pytest.raises(ValueError, match=message):
        parquet(columns)


def test_parquet_with_gaps_categories_and_other_types(parquet):
    columns = "nullif(i, 1)::DECIMAL(4, 1) AS x, nullif(i = 0, true) AS flag, "
    data = parquet(columns + "DATE '2020-01-02' + (i > 0)::INT AS day, i > 0 AS y")
    assert data.features.names[2:5] == ("day=2020-01-02", "day=2020-01-03", "x is missing")
    assert data.X.tolist() == [[0, 0, 1, 0, 0, 1], [1, 0, 0, 1, 1, 0], [2, 0, 0, 1, 0, 0]]
    assert data.y.tolist() == ["false", "true", "true"]


def test_without_pandas_the_install_command_is_given(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.delitem(sys.modules, "gpulin.cli.readers.delimited", raising=False)
    with pytest.raises(ImportError, match=r'pip install "\.\[tables\]"'):
        read(CLEAN)
