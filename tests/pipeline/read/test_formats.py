import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.core.errors import BadInputError
from pipeline.read import formats
from pipeline.read.formats import find_files, unzip


def archive(path, *names):
    with zipfile.ZipFile(path, "w") as file:
        for name in names:
            file.writestr(name, "content")
    return path


def test_folders_give_their_data_files_once(tmp_path):
    for name in ("a/x.HDF5", "a/b/y.tif", "a/y.tif.aux.xml", "a/._x.HDF5", "a/.trash/z.nc", "odd"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = find_files([tmp_path / "a", tmp_path / "a/x.HDF5", tmp_path / "odd"])
    assert [path.name for path in found] == ["y.tif", "x.HDF5", "odd"]
    (tmp_path / "empty").mkdir()
    with pytest.raises(BadInputError, match="holds no"):
        find_files([tmp_path / "empty"])


def test_linked_folders_are_followed_once(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
    (tmp_path / "b/x.nc").touch()
    (tmp_path / "a/link").symlink_to(tmp_path / "b")
    (tmp_path / "b/loop").symlink_to(tmp_path / "a")
    assert find_files([tmp_path / "a"]) == [tmp_path / "a/link/x.nc"]


def test_members_cannot_leave_the_scratch_folder(tmp_path):
    names = ("../../a.HDF5", "/b.nc", "..\\c.tif", "manifest.xml", "__MACOSX/._a.HDF5", "d.nc/")
    (scratch := tmp_path / "scratch").mkdir()
    unpacked = list(unzip(archive(tmp_path / "x.zip", *names), scratch))
    assert unpacked == [scratch / "a.HDF5", scratch / "b.nc", scratch / "c.tif"]


@given(st.integers(0, 200), st.integers(0, 255))
def test_a_changed_byte_is_harmless_or_refused(tmp_path_factory, position, value):
    folder = tmp_path_factory.mktemp("zip")
    content = bytearray(archive(folder / "x", "a.nc").read_bytes())
    content[-1 - position % len(content)] = value
    (folder / "x").write_bytes(content)
    with suppress(BadInputError):
        assert [path.read_text() for path in unzip(folder / "x", folder)] == ["content"]


def test_an_impossible_offset_is_refused(tmp_path):
    content = archive(tmp_path / "x", "a.nc").read_bytes()
    (tmp_path / "x").write_bytes(content[:-4] + b"\x7f" + content[-3:])
    with pytest.raises(BadInputError, match="damaged"):
        list(unzip(tmp_path / "x", tmp_path))


def test_bad_archives_are_refused(tmp_path, monkeypatch):
    with pytest.raises(BadInputError, match="zip archive with no"):
        list(unzip(archive(tmp_path / "x.zip", "manifest.xml"), tmp_path))
    path = archive(tmp_path / "x.zip", "a.nc")
    path.write_bytes(path.read_bytes().replace(b"content", b"CONTENT"))
    with pytest.raises(BadInputError, match="damaged"):
        list(unzip(path, tmp_path))
    monkeypatch.setattr(formats, "LARGEST_UNZIPPED_BYTES", 6)
    with pytest.raises(BadInputError, match="unpacks to over 6 bytes"):
        list(unzip(path, tmp_path))
