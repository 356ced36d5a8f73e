"""Read parquet files: the images of a Hugging Face shard, and the scalar columns of a table."""

import functools
import json
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from helpers.errors import MAX_ARCHIVE_BYTES, MAX_BYTES_PER_IMAGE, MAX_TABLE_BYTES, InputError, check_limit
from helpers.io.archives import MemberReader, create_temporary_file, read_byte_range
from helpers.io.arrays import IMAGE_KEYS
from helpers.io.files import get_file_version
from helpers.io.prompts import PROMPT_KEYS, get_record_prompt

PARQUET_SUFFIX = ".parquet"
# A larger row group is unpacked to a temporary file, so the cache holds at most 256 MiB.
MAX_CACHED_GROUP_BYTES = 64 * 2**20
CACHED_GROUP_COUNT = 4
ROWS_PER_BATCH = 16
READ_BUFFER_SIZE = 2**20

# Without it, threads that miss the cache together would each load the row group.
_cache_lock = threading.Lock()


def list_image_columns(path: Path) -> list[str]:
    """Return the columns of `bytes` and `path` that hold images, the main one first. May raise `OSError`."""
    with _open_parquet(path) as file:
        schema = file.schema_arrow
    leaf_names = {leaf.name for field in schema for leaf in field.flatten()}
    columns = [name for name in schema.names if {f"{name}.bytes", f"{name}.path"} <= leaf_names]
    # Audio and video columns have the same fields.
    with suppress(ValueError, KeyError, TypeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        columns = [name for name in columns if features[name]["_type"] == "Image"]
    return sorted(columns, key=lambda name: name not in IMAGE_KEYS)


def iterate_shard_images(path: Path, column: str) -> Iterator[tuple[bytes, MemberReader, str]]:
    """Yield each row's image file in `column`, a picklable function that reads it again, and the row's prompt.

    A damaged shard raises `OSError` after the rows that precede the damage.
    """
    leaf_name = f"{column}.bytes"
    with _open_parquet(path) as file:
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        check_limit(sum(group.total_byte_size for group in groups), MAX_ARCHIVE_BYTES, f"Unpacked, {path}", "bytes")
        columns = [leaf_name, *(name for name in file.schema_arrow.names if name.lower() in PROMPT_KEYS)]
        for group_index, group in enumerate(groups):
            batches = file.iter_batches(ROWS_PER_BATCH, [group_index], columns, use_threads=False)
            with ExitStack() as stack:
                is_large = group.total_byte_size > MAX_CACHED_GROUP_BYTES
                copy = stack.enter_context(create_temporary_file()) if is_large else None
                for row_index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                    content = (row[column] or {}).get("bytes") or b""
                    read_image = functools.partial(_read_image, path, column, group_index, row_index)
                    if copy:
                        read_image = functools.partial(read_byte_range, Path(copy.name), copy.tell(), len(content))
                        copy.write(content)
                    yield content, read_image, get_record_prompt(row)


def read_scalar_columns(content: bytes, label: str) -> dict[str, list[Any]]:
    """Return the values of each column that is neither nested nor binary. Errors name the file as `label`."""
    import pyarrow as pa

    binary_types = (pa.binary(), pa.large_binary(), pa.binary_view())
    try:
        with _open_parquet(pa.BufferReader(content)) as file:
            unpacked_size = sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups))
            check_limit(unpacked_size, MAX_TABLE_BYTES, f"Unpacked, {label}", "bytes")
            fields = [field for field in file.schema_arrow if not pa.types.is_nested(field.type)]
            table = file.read([field.name for field in fields if field.type not in binary_types])
            # Arrow's cast prints a float32 0.1 as 0.1, and a whole float as an integer.
            return {
                name: (column.cast(pa.string()) if pa.types.is_floating(column.type) else column).to_pylist()
                for name, column in zip(table.column_names, table.columns, strict=True)
            }
    except OSError as error:
        raise InputError(f"{label} is not a readable parquet file.") from error


@contextmanager
def _open_parquet(source: Any, metadata: Any = None) -> Iterator[Any]:
    """Open a path or an Arrow buffer for streaming, and convert Arrow's errors to `OSError`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with (
            source.open("rb") if isinstance(source, Path) else source as stream,
            pq.ParquetFile(stream, metadata=metadata, buffer_size=READ_BUFFER_SIZE, pre_buffer=False) as file,
        ):
            yield file
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise OSError("not a readable parquet file") from error


def _read_image(path: Path, column: str, group_index: int, row_index: int) -> bytes:
    version = get_file_version(path)
    with _cache_lock:
        try:
            value = _load_row_group(path, version, column, group_index)[row_index]
        except LookupError as error:
            raise OSError("the parquet file has changed") from error
    content = value.as_py() or b""
    check_limit(len(content), MAX_BYTES_PER_IMAGE, "the file", "bytes")
    return content


@functools.lru_cache(maxsize=CACHED_GROUP_COUNT)
def _load_row_group(path: Path, version: object, column: str, group_index: int) -> Any:
    leaf_name = f"{column}.bytes"
    with _open_parquet(path, _load_footer(path, version)) as file:
        return file.read_row_group(group_index, [leaf_name], use_threads=False).flatten()[leaf_name]


@functools.lru_cache(maxsize=CACHED_GROUP_COUNT)
def _load_footer(path: Path, _version: object) -> Any:
    """The footer grows with the number of row groups, so parsing it for each would take quadratic time."""
    with _open_parquet(path) as file:
        return file.metadata
