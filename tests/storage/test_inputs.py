import tracemalloc

import numpy as np
import pytest
import zarr

from dmelm import read
from dmelm.errors import InputError
from dmelm.storage.inputs.files import find_files
from dmelm.storage.inputs.opening import open_array

X = np.random.default_rng(0).standard_normal((300_000, 3)).astype(np.float32)


def zarr_group(path, **options):
    group = zarr.create_group(path, **options)
    group.create_array("X", data=X)
    group.create_array("y", data=X[:, 0])


WRITERS = {
    "plain.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "big-endian.npy": lambda path: np.save(path, X.astype(">f4")),
    "stored.npz": lambda path: np.savez(path, y=X[:, 0], X=X),
    "deflated.npz": lambda path: np.savez_compressed(path, X=X, y=X[:, 0]),
    "unnamed.npz": lambda path: np.savez(path, X),
    "columns.zarr": lambda path: zarr.create_array(path, data=X, chunks=(70_000, 1)),
    "shards.zarr": lambda path: zarr.create_array(
        path, data=X, chunks=(5000, 3), shards=(50_000, 3)
    ),
    "group.zarr": zarr_group,
    "version 2.zarr": lambda path: zarr_group(path, zarr_format=2),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_way_of_saving_gives_the_same_rows_in_blocks(tmp_path, name):
    WRITERS[name](tmp_path / name)
    rows = read(tmp_path / name)
    assert rows.numblocks == (2, 1)
    np.testing.assert_array_equal(rows.compute(), X)


@pytest.mark.parametrize("name", ["plain.npy", "stored.npz", "columns.zarr"])
def test_the_last_block_is_read_without_the_rest(tmp_path, name):
    WRITERS[name](tmp_path / name)
    source = open_array(find_files(tmp_path / name))
    tracemalloc.start()
    last = source[290_000:]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(last, X[290_000:])
    assert peak < X.nbytes / 2


@pytest.mark.parametrize("name", ["plain.npy", "stored.npz", "deflated.npz"])
@pytest.mark.parametrize("length", [0, 20, 100_000])
def test_a_file_cut_short_is_refused_when_opened(tmp_path, name, length):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"cannot read|cut short|is empty"):
        read(path)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="pickled"):
        read(tmp_path / "objects.npy")


def test_a_wrong_array_name_lists_the_right_ones(tmp_path):
    zarr_group(tmp_path / "group.zarr")
    with pytest.raises(InputError, match="no array named 'rows'; its arrays are: X, y"):
        read(tmp_path / "group.zarr", array="rows")


def test_the_fingerprint_follows_one_changed_chunk(tmp_path):
    array = WRITERS["columns.zarr"](tmp_path / "a.zarr")
    before = find_files(tmp_path / "a.zarr").fingerprint()
    assert find_files(tmp_path / "a.zarr").fingerprint() == before
    array[5, 1] = 9
    assert find_files(tmp_path / "a.zarr").fingerprint() != before
