import asyncio
import gzip

import pytest

from loadgen import LoadgenError
from loadgen.stores.postgres.server.unpack import plain_sql


def unpacked(content, folder):
    (folder / "setup.gz").write_bytes(gzip.compress(content, 6))
    return asyncio.run(plain_sql(folder / "setup.gz", folder, None)).read_bytes()


@pytest.mark.parametrize("junk", [b"\n", b";", b"a\n"])
def test_a_small_file_of_very_many_lines_is_refused(junk, tmp_path):
    with pytest.raises(LoadgenError, match="compression bomb"):
        unpacked(junk * 2**20, tmp_path)


def test_as_many_real_rows_are_not(tmp_path):
    rows = b"".join(b"%d\tsame\n" % number for number in range(300_000))
    assert unpacked(rows, tmp_path) == rows
