"""Archives of a folder that may change while it is read."""

import io
import os
import subprocess
import tarfile

import pytest

from orchestrator.errors import HermesError
from orchestrator.files.tar import END_OF_ARCHIVE, encoded
from orchestrator.files.untrusted import walk


def archive(folder, tar_format=tarfile.GNU_FORMAT, after_header=lambda: None):
    pieces = []
    for entry in walk(folder):
        for number, piece in enumerate(encoded(entry, 0o755, tar_format)):
            pieces.append(piece)
            if number == 0:
                after_header()
    return b"".join(pieces) + END_OF_ARCHIVE


@pytest.mark.parametrize("tar_format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_tar_itself_unpacks_files_of_any_size_and_name(tmp_path, tar_format):
    files = {f"{'é' * 70}/{size}": os.urandom(size) for size in (0, 1, 511, 512, 513, 2**20, 2**20 + 1)}
    (tmp_path / "in" / ("é" * 70)).mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / "in" / name).write_bytes(content)
    (tmp_path / "in/link").symlink_to("x" * 150)
    (out := tmp_path / "out").mkdir()

    subprocess.run(["tar", "-xf", "-"], input=archive(tmp_path / "in", tar_format), cwd=out, check=True)

    assert {name: (out / name).read_bytes() for name in files} == files
    assert str((out / "link").readlink()) == "x" * 150


def test_a_file_that_grows_meanwhile_is_cut_at_the_size_in_its_header(tmp_path):
    (tmp_path / "log").write_text("first")
    (tmp_path / "next").write_text("whole")

    packed = archive(tmp_path, after_header=lambda: os.truncate(tmp_path / "log", 2000))

    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        assert {member.name: tar.extractfile(member).read() for member in tar} == {
            "log": b"first",
            "next": b"whole",
        }


def test_a_file_that_shrinks_meanwhile_is_named(tmp_path):
    (tmp_path / "log").write_text("first")

    with pytest.raises(HermesError, match="log shrank while it was copied"):
        archive(tmp_path, after_header=lambda: os.truncate(tmp_path / "log", 1))
