"""What becomes of each kind of column in a training file."""

import numpy as np
import pandas as pd
import pytest

from gpulin.cli.readers.dataset import Request
from gpulin.cli.readers.formats import read_dataset
from gpulin.inputs.cells import number_in

N = 60
RANDOM = np.random.default_rng(0)
SORTED = pd.DataFrame({"x": RANDOM.normal(size=N).round(3), "kind": np.repeat(["a", "b"], N // 2)})


@pytest.fixture
def read(tmp_path):
    def read(frame, index=False, **request):
        frame.to_csv(tmp_path / "data.csv", index=index)
        return read_dataset(tmp_path / "data.csv", Request(**request))

    return read


def beside(cells, name="c", place=0):
    frame = SORTED.copy()
    frame.insert(place, name, cells)
    return frame


@pytest.mark.parametrize(
    ("name", "cells", "place"),
    [
        ("n", np.arange(N), 0),
        ("n", np.arange(1001, 1001 + N), 1),
        ("n", np.arange(N, 0.0, -1), 1),
        ("n", RANDOM.permutation(N), 0),
        ("n", np.sort(RANDOM.choice(200, N, replace=False)), 0),
        ("PatientID", RANDOM.choice(10**9, N, replace=False), 1),
        ("row.names", np.arange(N) % 50, 1),
        ("name", [f"person {k}" for k in range(N)], 1),
        ("ticket", [f"PC {k % 50}" if k % 3 else k for k in range(N)], 1),
        ("nothing", [None] * N, 1),
    ],
)
def test_counters_names_and_empty_columns_are_left_out_and_said_so(name, cells, place, read):
    data = read(beside(cells, name, place))
    assert data.features.names == ("x",) and data.notes[-1].startswith(f"left out: {name!r}")
    if name != "nothing":
        assert read(beside(cells, name, place), feature=[name]).features.count > 1


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("income", RANDOM.choice(10**6, N, replace=False)),
        ("salary", np.sort(RANDOM.choice(10**5, N, replace=False))),
        ("price_index", RANDOM.choice(10**4, N, replace=False)),
        ("age", np.sort(RANDOM.integers(20, 70, N))),
        ("dose", np.arange(N) + 0.5),
        ("store_id", np.arange(N) % 4),
        ("valid", RANDOM.choice(10**6, N, replace=False)),
    ],
)
def test_a_real_feature_is_not_taken_for_a_counter(name, cells, read):
    assert read(beside(cells, name)).features.names == (name, "x")


@pytest.mark.parametrize(
    "index", [range(N), [f"r{k}" for k in range(N)], RANDOM.permutation(999)[:N]]
)
def test_the_row_names_of_pandas_and_R(index, read, tmp_path):
    frame = SORTED.set_axis(index)
    assert read(frame, index=True).features.names == ("x",)
    frame.to_csv(tmp_path / "r.txt", sep=" ", index_label=False)
    frame.rename_axis("sample").to_parquet(tmp_path / "data.parquet", index=True)
    for name in ("r.txt", "data.parquet"):
        data = read_dataset(tmp_path / name, Request())
        assert data.X[:, 0].tolist() == SORTED["x"].tolist() and data.features.names == ("x",)
        assert "names the rows" in data.notes[0]


@pytest.mark.parametrize("word", ["", "NA", "?", " ? ", "NaN", "null", ".", "#N/A", "-999", "lost"])
def test_a_missing_number_is_the_mean_with_a_flag(word, read):
    own = [word] * (word in ("-999", "lost"))
    data = read(beside([word, 1, 2, 6] * 15), missing=own)
    assert data.features.names == ("c", "x", "c is missing")
    assert data.X[:3, [0, 2]].tolist() == [[3, 1], [1, 0], [2, 0]]


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["red", "blue", " red"] * 20, ["blue", "red"]),
        (["2", "4", "more"] * 20, ["2", "4", "more"]),
        (["0"] * 50 + ["1"] * 5 + ["3+"] * 5, ["0", "1", "3+"]),
    ],
)
def test_categories_are_one_hot(cells, categories, read):
    data = read(beside(cells))
    assert data.features.names == ("x", *(f"c={name}" for name in categories))
    assert data.X[:, 1:].tolist() == [[cell.strip() == c for c in categories] for cell in cells]


@pytest.mark.parametrize(
    ("spellings", "count"),
    [
        (["Male", "MALE", "male."], 1),
        (["é", "e\N{COMBINING ACUTE ACCENT}"], 1),
        (["1", "1.0"], 1),
        (["AA", "Aa", "aa"], 3),
        (["AABB", "AaBb"], 2),
        (["7", "007"], 2),
    ],
)
def test_spellings_of_a_word_are_one_category_but_codes_are_not(spellings, count, read):
    with pytest.warns(UserWarning, match="one category" if count == 1 else "two categories"):
        data = read(beside([*spellings, "other"] * (N // (len(spellings) + 1))))
    assert data.X.shape == (N, 2 + count) and (data.X[:, 1:].sum(axis=1) == 1).all()


@pytest.mark.parametrize(
    "cells",
    [
        [1, 2] * 29 + ["oops", 2],
        [*RANDOM.normal(size=45), *["unknown"] * 15],
        [*range(100, 135), *["unknown"] * 25],
    ],
)
def test_words_among_numbers_are_faults_unless_they_are_codes(cells, read):
    with pytest.raises(ValueError, match=r"line \d+, column 'c': '(oops|unknown)'"):
        read(beside(cells))
    assert read(beside(cells), categorical=["c"]).features.count == 1 + len(set(cells))


def test_a_long_column_of_names_is_left_out(read):
    rows = np.arange(12_000)
    frame = pd.DataFrame({"name": [f"n{k}" for k in rows], "x": rows % 7, "label": rows % 2})
    assert read(frame).features.names == ("x",)


def test_many_categories_stay_sparse(read):
    frame = pd.DataFrame({"x": [1, None] * 500, "shop": [f"s{k % 200}" for k in range(1000)]})
    data = read(frame.assign(label=frame.index % 2))
    assert data.X.shape == (1000, 202) and data.X.nnz == 2500
    assert data.X[[1]].indices.tolist() == [0, data.features.names.index("shop=s1"), 201]


def test_a_later_file_is_encoded_as_the_training_file_was(read):
    features = read(beside(["red", "007", None] * 20)).features
    later = pd.DataFrame({"X": [1, None, 2, 3, 4], "c": ["RED", "red", "7", "green", "NA"]})
    with pytest.warns(UserWarning) as warned:
        X = read(later, features=features, labelled=False).X
    assert X[:, 0] == pytest.approx([1, SORTED["x"].mean(), 2, 3, 4])
    assert X[:, 1:].tolist() == [[0, 1, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert "'green'" in str(warned[0].message) and "in 'X'" in str(warned[1].message)


@pytest.mark.parametrize(
    ("text", "mark", "number"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5 €", ",", 1234.5),
        ("1'234", None, 1234),
        ("-$.5e1", None, -5),
        ("(12%)", None, -0.12),
        *((text, ".", None) for text in ("1,23", "1.2.3", "--1", "(1", "1-2", "e5", ".", "0,123")),
        ("1,234", None, None),
    ],
)
def test_numbers_as_spreadsheets_show_them(text, mark, number):
    assert number_in(text, mark) == number
