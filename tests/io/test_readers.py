import bz2

import numpy as np
import pytest

from gpulin.cli.readers.costs import read_costs
from gpulin.cli.readers.dataset import Features, Request
from gpulin.cli.readers.formats import read_dataset

ONE_BASED = b"# note\n+1 1:0.5 3:2 # remark\n\n-1 2:1\n-1\n"
TRAINED = Features(3, first_index=1)


@pytest.fixture
def svmlight(tmp_path):
    def svmlight(content, name="data", **request):
        (tmp_path / name).write_bytes(content)
        return read_dataset(tmp_path / name, Request(**request))

    return svmlight


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (ONE_BASED, "data"),
        (b"\xef\xbb\xbf" + ONE_BASED.replace(b"\n", b"\r\n"), "data.txt"),
        (bz2.compress(ONE_BASED), "data.bz2"),
    ],
)
def test_svmlight(content, name, svmlight):
    data = svmlight(content, name)
    assert data.X.toarray().tolist() == [[0.5, 0, 2], [0, 1, 0], [0, 0, 0]]
    assert data.y.tolist() == [1, -1, -1] and data.features == TRAINED


@pytest.mark.parametrize(
    ("content", "features", "row"),
    [
        (b"1 2:5", TRAINED, [0, 5, 0]),
        (b"1 2:5 9:1", TRAINED, [0, 5, 0]),
        (b"1 2:5", Features(3, first_index=0), [0, 0, 5]),
        (b"1 0:5", Features(3), [5, 0, 0]),
        (b"1 3:5", Features(3), [0, 0, 5]),
    ],
)
def test_a_later_svmlight_file_gets_the_columns_of_training(content, features, row, svmlight):
    assert svmlight(content, features=features).X.toarray().tolist() == [row]


@pytest.mark.parametrize(
    ("content", "features", "message"),
    [
        (b"1 1:1\nword 2:1\n", None, "line 2 is not"),
        (b"1 1:1\n" * 3000 + b"1 5:1 2:1\n", None, "line 3001 .* sorted"),
        (b"1 1:1\n1 2:nan\n", None, "line 2 .* NaN"),
        (b"1 1:1\n1 99999999999999999999:1\n", None, "line 2 .* too large"),
        (b"1 0:1\n", TRAINED, "index 0, but the training file's started at 1"),
        (b"1 2:1\n", Features(3), "may start at 0 or at 1; give --first-index"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_in_svmlight_is_named(content, features, message, svmlight):
    with pytest.raises(ValueError, match=message):
        svmlight(content, features=features)


def test_a_qid_groups_candidates_or_folds(svmlight):
    content = b"1 qid:7 1:1\n0 qid:7 2:1\n0 qid:3 1:2\n"
    assert svmlight(content).candidates.tolist() == [7, 7, 3]
    folds = svmlight(content, groups="qid")
    assert folds.groups.tolist() == [7, 7, 3] and folds.candidates is None
    assert svmlight(content, ignore=["qid"]).candidates is None
    with pytest.raises(ValueError, match="3 of its 4 rows have a qid"):
        svmlight(content + b"1 1:1\n")
    with pytest.warns(UserWarning, match="most rows have no qid"):
        assert svmlight(content + b"1 1:1\n" * 4).candidates is None


def test_npz_with_images_and_test_arrays(tmp_path):
    images, path = np.arange(24, dtype=np.uint8).reshape(4, 2, 3), tmp_path / "data.npz"
    np.savez(path, x_train=images[:3], y_train=[[0], [1], [0]], x_test=images[3:], y_test=[1])
    data = read_dataset(path, Request())
    assert data.X.shape == (3, 6) and data.X.dtype == np.uint8 and data.y.tolist() == [0, 1, 0]
    later = read_dataset(path, Request(data.features, labelled=False))
    assert later.X.tolist() == data.test.X.tolist() == [list(range(18, 24))]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": np.eye(2)}, "no array X or X_test, only data"),
        ({"X": np.eye(2)}, "no array y"),
        ({"X": np.eye(3), "y": [0, 1, 2]}, "3 features, but training had 2"),
        ({"X": np.eye(2), "y": [0]}, "a label for each of 2 rows"),
        ({"X": np.eye(2), "y": np.array(["a", "b"], object)}, "y holds Python objects"),
        ({"X": [[0, 1], [np.nan, 1]], "y": [0, 1]}, r"X\[1, 0\] is nan"),
    ],
)
def test_a_fault_in_npz_is_named(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        read_dataset(tmp_path / "data.npz", Request(Features(2)))


@pytest.mark.parametrize("name", ["data.npz", "data.parquet", "data.gz", "data.xlsx"])
def test_a_damaged_or_foreign_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(ValueError, match=name):
        read_dataset(tmp_path / name, Request())


@pytest.mark.parametrize(
    "content",
    ["0,1.5\n5,0\n", " 0  1.5\n5 0", "\ufeff;b;a\r\nb;0;5\r\na;1,5;0\r\n", "x,a,b\nb,5,0\na,0,1.5"],
)
def test_costs_are_in_the_order_of_the_classes(content, tmp_path):
    (tmp_path / "costs").write_bytes(content.encode())
    assert read_costs(tmp_path / "costs", ["a", "b"]).tolist() == [[0, 1.5], [5, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,1\n", "2 rows of 2 costs, for the classes a, b"),
        ("0,1\n-1,0\n", "line 2: '-1' is not a cost"),
        (",a,c\na,0,1\nb,1,0\n", "line 1 lacks the class 'b'"),
    ],
)
def test_a_fault_in_costs_is_named(content, message, tmp_path):
    (tmp_path / "costs").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_costs(tmp_path / "costs", ["a", "b"])
