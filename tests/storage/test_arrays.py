import os

import numpy as np
import pyarrow as pa
import pytest

from lateshard.indexing.storage.arrays import pack, pack_table, unpack, unpack_table

TYPES = ["bool", "uint8", "int16", "uint32", "int64", "float16", "float32", "float64"]
SHAPES = [(), (0,), (0, 4), (3, 0), (1,), (7,), (5, 3), (2, 3, 64)]


@pytest.mark.parametrize("count", [0, 1, 2, 3, 5, 9, 64])
def test_arrays_come_back_equal_aligned_and_read_only(count, tmp_path):
    random = np.random.default_rng(count)
    arrays = {
        f"配列{n}": np.array(random.integers(0, 100, SHAPES[n * 3 // 2 % 8])).astype(TYPES[n % 8]).T
        for n in range(count)
    }
    packed = pack(arrays)
    (tmp_path / "file").write_bytes(packed)
    for source in (tmp_path / "file", packed.to_pybytes(), packed):
        found = unpack(source)
        assert list(found) == list(arrays)
        for name, array in found.items():
            np.testing.assert_array_equal(array, arrays[name], strict=True)
            assert array.flags.c_contiguous and not array.flags.writeable
            assert array.size == 0 or array.ctypes.data % 64 == 0


def test_a_file_is_mapped_without_a_copy_or_a_descriptor(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(pack({"a": np.arange(1000)}))
    unpack(path)
    descriptors, allocated = len(os.listdir("/dev/fd")), pa.total_allocated_bytes()
    opened = [unpack(path) for _ in range(100)]
    assert len(os.listdir("/dev/fd")) <= descriptors
    assert pa.total_allocated_bytes() <= allocated
    path.unlink()
    assert opened[-1]["a"].sum() == 499_500


def test_objects_are_refused():
    with pytest.raises(TypeError, match="names"):
        pack({"names": np.array([None])})


@pytest.mark.parametrize("rows", [0, 2])
def test_tables_come_back_equal(rows, tmp_path):
    table = pa.table({"id": ["a", None], "tags": [[1], []]}, metadata={"k": "v"}).slice(0, rows)
    (tmp_path / "file").write_bytes(pack_table(table))
    for source in (tmp_path / "file", pack_table(table).to_pybytes()):
        assert unpack_table(source).equals(table, check_metadata=True)
