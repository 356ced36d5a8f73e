"""Random access to the members of zip and tar archives, from any thread."""

import functools
import gzip
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from helpers.errors import MAX_ARCHIVE_BYTES, MAX_BYTES_PER_IMAGE, check_limit
from helpers.io.files import get_file_version

ZIP_SUFFIXES = (".zip", ".npz")
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
# An encrypted zip raises RuntimeError.
READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error)
CHUNK_SIZE = 2**16

type MemberReader = Callable[[], bytes]


def list_archive_members(path: Path) -> dict[str, Callable[[], bytes]]:
    """Map each file in the zip or tar archive `path` to a function that reads it. May raise one of `READ_ERRORS`."""
    if path.name.lower().endswith(TAR_SUFFIXES):
        return dict(iterate_tar_members(path))
    return {name: read_member for name, read_member, _ in iterate_zip_members(path)}


def iterate_zip_members(path: Path) -> Iterator[tuple[str, MemberReader, Callable[[], Path]]]:
    """Yield each file's name, which may repeat, and functions that read it and that extract it to a temporary file."""
    for index, member in enumerate(_open_zip(path).infolist()):
        if not member.filename.endswith("/"):
            read_member = functools.partial(_read_zip_member, path, index)
            yield member.filename, read_member, functools.partial(_extract_zip_member, path, index)


def iterate_tar_members(path: Path) -> Iterator[tuple[str, MemberReader]]:
    """Yield each file's name, which may repeat, and a function that reads it. Concatenated archives are all read.

    A damaged archive raises one of `READ_ERRORS` after the members that precede the damage.
    """
    data_path, gzip_error = (path, None) if path.suffix.lower() == ".tar" else _decompress_tar(path)
    _check_unpacked_size(data_path.stat().st_size, path)
    readers: dict[str, MemberReader] = {}
    links = []
    try:
        for member in _iterate_tar_headers(data_path):
            name = member.name.removeprefix("./")
            if member.issym():
                links.append((name, posixpath.join(posixpath.dirname(name), member.linkname)))
            elif not member.isdir():
                read_member: MemberReader = functools.partial(_raise_read_error, "not a regular file")
                if member.islnk():
                    read_member = _get_link_reader(readers, member.linkname)
                elif member.isfile() and not member.issparse():
                    read_member = functools.partial(read_byte_range, data_path, member.offset_data, member.size)
                readers[posixpath.normpath(name)] = read_member
                yield name, read_member
    except tarfile.TarError as error:
        raise gzip_error or error from None
    # A symbolic link may precede its target.
    yield from ((name, _get_link_reader(readers, target)) for name, target in links)
    if gzip_error:
        raise gzip_error


def close_archives() -> None:
    """Release the cached zip file handles. Windows cannot delete an open file."""
    _open_zip_version.cache_clear()


def create_zip_reader(path: Path, member_name: str) -> Callable[[], bytes]:
    """Return a picklable function that reads the member. Raise `KeyError` if it is absent."""
    return functools.partial(_read_zip_member, path, _open_zip(path).getinfo(member_name).filename)


def create_temporary_file() -> IO[bytes]:
    """Open a new file that remains after it is closed, until the process exits."""
    return tempfile.NamedTemporaryFile(dir=_get_temporary_directory().name, delete=False)


def _extract_zip_member(path: Path, index: int) -> Path:
    """Stream a member to a temporary file, since a compressed array has no random access."""
    archive = _open_zip(path)
    with (
        archive.open(archive.infolist()[index]) as member,
        create_temporary_file() as file,
    ):
        shutil.copyfileobj(member, file)
    return Path(file.name)


def _open_zip(path: Path) -> zipfile.ZipFile:
    return _open_zip_version(path, get_file_version(path))


@functools.lru_cache(maxsize=8)
def _open_zip_version(path: Path, _version: object) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(path)
    _check_unpacked_size(sum(member.file_size for member in archive.infolist()), path)
    return archive


def _read_zip_member(path: Path, key: str | int) -> bytes:
    """Read a member by name, or by index, which distinguishes repeated names."""
    archive = _open_zip(path)
    try:
        member = archive.getinfo(key) if isinstance(key, str) else archive.infolist()[key]
    except LookupError as error:
        raise zipfile.BadZipFile("the archive has changed") from error
    check_limit(member.file_size, MAX_BYTES_PER_IMAGE, "the file", "bytes")
    return archive.read(member)


def _decompress_tar(path: Path) -> tuple[Path, Exception | None]:
    """Copy the readable part to a temporary file, for random access. Return it, and the error that ended it."""
    with (
        gzip.open(path) as source,
        create_temporary_file() as copy,
    ):
        try:
            while chunk := source.read1(CHUNK_SIZE):  # `read` discards its partial result on an error.
                _check_unpacked_size(copy.tell() + len(chunk), path)
                copy.write(chunk)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            return Path(copy.name), error
    return Path(copy.name), None


def _iterate_tar_headers(path: Path) -> Iterator[tarfile.TarInfo]:
    """`tarfile` stops silently at an invalid header, a truncation or an end marker, so each stop is checked."""
    file_size = path.stat().st_size
    offset = 0
    with path.open("rb") as file:
        while (header_offset := _find_nonzero_block(file, offset)) is not None:
            file.seek(header_offset)
            try:
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    for member in archive:
                        if not member.issparse() and member.offset_data + member.size > file_size:
                            break
                        offset = archive.offset
                        yield member
            except tarfile.TarError:
                break
            if offset <= header_offset:
                break
    if header_offset is not None or offset + tarfile.BLOCKSIZE > file_size:
        raise tarfile.ReadError(f"the archive is truncated or corrupt, and was not read past byte {offset:,}")


def _find_nonzero_block(file: IO[bytes], offset: int) -> int | None:
    file.seek(offset)
    while block := file.read(tarfile.BLOCKSIZE):
        if any(block):
            return file.tell() - len(block)
    return None


def _get_link_reader(readers: dict[str, MemberReader], target: str) -> MemberReader:
    fallback = functools.partial(_raise_read_error, "a link to a file that is not in the archive")
    return readers.get(posixpath.normpath(target), fallback)


def _raise_read_error(message: str) -> bytes:
    raise tarfile.ReadError(message)


def read_byte_range(path: Path, offset: int, size: int) -> bytes:
    """Read `size` bytes of the file `path`, starting at `offset`."""
    check_limit(size, MAX_BYTES_PER_IMAGE, "the file", "bytes")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def _check_unpacked_size(byte_count: int, path: Path) -> None:
    check_limit(byte_count, MAX_ARCHIVE_BYTES, f"Unpacked, {path}", "bytes")


@functools.cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="fictitious-faces-")
