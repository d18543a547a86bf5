import json
import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from gpulin.saving import storage
from gpulin.saving.storage import read_arrays, write_arrays


@pytest.fixture
def path(tmp_path):
    write_arrays(tmp_path / "file", {"old": np.arange(100.0)}, {"age": 1})
    return tmp_path / "file"


def test_any_strides_come_back_in_order(path):
    base = np.arange(24.0).reshape(4, 6)
    arrays = {"transposed": base.T, "stepped": base[::-1, ::2], "scalar": np.array(3)}
    arrays |= {"empty": base[:0], "swapped": base.astype(">f4")}
    write_arrays(path, arrays, {"name": "é"})
    found, fields = read_arrays(path)
    assert fields == {"name": "é"}
    for name, array in arrays.items():
        assert found[name].shape == array.shape and found[name].flags.writeable
        np.testing.assert_array_equal(found[name], array)


def test_an_interrupted_save_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def interrupted(arrays, draft, metadata):
        draft.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(storage, "save_file", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_arrays(path, {"new": np.zeros(1)}, {})
    assert read_arrays(path)[1] == {"age": 1}
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="POSIX permissions and links")
def test_permissions_are_ordinary_and_a_link_is_followed(path):
    (ordinary := path.with_name("ordinary")).touch()
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    write_arrays(link, {}, {"age": 2})
    assert link.is_symlink() and read_arrays(path)[1] == {"age": 2}
    assert path.stat().st_mode & 0o777 == 0o640


def test_an_unwritable_place_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere.model'"):
        write_arrays(tmp_path / "nowhere" / "model", {}, {})
    with pytest.raises(OSError, match="folder"):
        write_arrays(tmp_path, {}, {})


def absurd(whole):
    tensor = {"dtype": "F64", "shape": [2**40], "data_offsets": [0, 2**43]}
    header = json.dumps({"__metadata__": {"gpulin": "{}"}, "huge": tensor}).encode()
    return struct.pack("<Q", len(header)) + header


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:-1], lambda whole: whole[:20], lambda _: b"", absurd]
)
def test_a_damaged_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="file is damaged"):
        read_arrays(path)


def test_another_programs_file_is_refused(path):
    save_file({"weight": np.zeros(3)}, path)
    with pytest.raises(ValueError, match="another program"):
        read_arrays(path)


@pytest.mark.skipif(os.name == "nt", reason="needs flock")
@pytest.mark.parametrize("name", ["file", "other"])
def test_the_next_save_removes_the_draft_of_a_killed_one(path, name):
    code = """
import os, sys
from gpulin.saving import storage
def killed(arrays, draft, metadata):
    draft.write_bytes(b"half")
    os.kill(os.getpid(), 9)
storage.save_file = killed
storage.write_arrays(sys.argv[1], {}, {})
"""
    subprocess.run([sys.executable, "-c", code, path], cwd=Path(storage.__file__).parents[2])
    assert len(list(path.parent.glob(".gpulin-*/draft"))) == 1
    assert read_arrays(path)[1] == {"age": 1}
    path.with_name(".gpulin-12345678").mkdir()  # killed before it wrote anything
    write_arrays(path.with_name(name), {}, {})
    assert set(path.parent.iterdir()) == {path, path.with_name(name)}


def test_a_save_spares_a_live_draft_and_the_users_folders(path, monkeypatch):
    def with_another_save_meanwhile(arrays, draft, metadata):
        save_file(arrays, draft, metadata)
        monkeypatch.undo()
        write_arrays(path, {}, {"age": 2})

    (own := path.with_name(".gpulin-settings")).mkdir()
    (own / "notes").touch()
    monkeypatch.setattr(storage, "save_file", with_another_save_meanwhile)
    write_arrays(path, {}, {"age": 3})
    assert read_arrays(path)[1] == {"age": 3}
    assert set(path.parent.rglob("*")) == {path, own, own / "notes"}


def test_saves_at_once_all_succeed(path):
    def save(age):
        write_arrays(path, {"new": np.full(100, age)}, {"age": age})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, range(200)))
    arrays, fields = read_arrays(path)
    assert (arrays["new"] == fields["age"]).all() and list(path.parent.iterdir()) == [path]
