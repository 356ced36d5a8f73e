"""List samples, splitting grids into tiles. A layout comes from `tile_size`, or from faces that lie on a lattice."""

import dataclasses
import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import cv2
import numpy as np

from helpers.config import Options
from helpers.errors import InputError
from helpers.io import (
    FULL_IMAGE_SIZE,
    WORKING_IMAGE_SIZE,
    Arrays,
    ArrayStream,
    LazyImage,
    SampleSet,
    SourceCache,
    compute_hash,
    get_cache_directory,
    hash_source_files,
    limit_image_size,
    list_samples,
    load_or_compute,
)
from helpers.parallel import map_batches
from helpers.vision.boxes import RotatedBox
from helpers.vision.cascade import (
    FRONTAL_CASCADE,
    DetectorConfig,
    detect_cascade_faces,
    detect_upright_faces,
    require_opencv,
    run_cascade,
)

GRID_NAME_PATTERN = re.compile(r"fakes\d+|grid([-_ ]?\d.*)?", re.IGNORECASE)
MAX_TILES_PER_AXIS = 64
MIN_UNNAMED_TILE_COUNT = 3  # Without a grid's file name, two faces side by side are a scene.
MAX_TILE_ASPECT_RATIO = 2
MAX_PADDING = 32
MAX_PADDING_STD = 12  # JPEG can add this standard deviation, in gray levels, to uniform padding.
# The padding between tiles and the border around them. torchvision draws a border; other writers do not.
SPACINGS = ((0, 0), *((padding, border) for padding in range(1, MAX_PADDING + 1) for border in (padding, 0)))
MIN_TILE_FACE_FRACTION = 0.15
MAX_TILE_FACE_FRACTION = 0.45
MIN_FACE_RATE = 0.6
MIN_DETECTION_RATE = 0.3  # A detector that runs on the whole grid misses many of its faces.
MAX_FACE_SIZE_RATIO = 1.8
STRIDE_TOLERANCE = 1.25
SCAN_TILE_SIZE = 64  # Each pyramid level resizes its tile size to this.
MIN_SCANNED_TILE_SIZE = 16
SCAN_WINDOW_SIZE = 384
SCAN_FACE_SIZE_RANGE = (22, 60)
PROBE_POSITIONS = (0, 0.4, 0.7)
PROBED_LAYOUT_COUNT = 3
PROBED_FILE_COUNT = 3
MAX_CACHED_GRID_BYTES = 96 * 2**20  # One 7680×4096 snapshot fits.

_CODE_HASH = hash_source_files("vision/grids.py", "vision/cascade.py", "vision/boxes.py", "io/images.py")

type Corner = tuple[int, int]


class Lattice(NamedTuple):
    """The shape of a grid whose padding is not yet known."""

    column_count: int
    row_count: int

    @property
    def tile_count(self) -> int:
        return self.column_count * self.row_count


class GridLayout(NamedTuple):
    """The tile size, and the pixel offset of each column and row."""

    width: int
    height: int
    lefts: range
    tops: range

    @property
    def corners(self) -> list[Corner]:
        return list(itertools.product(self.tops, self.lefts))

    @property
    def tile_size(self) -> str:
        return f"{self.width}x{self.height}"

    def crop_tile(self, pixels: np.ndarray, corner: Corner) -> np.ndarray:
        top, left = corner
        return pixels[top : top + self.height, left : left + self.width]

    def list_filled_corners(self, pixels: np.ndarray) -> list[Corner]:
        """Return the corners without the blank tiles that pad the last row."""
        corners = self.corners
        while corners and _is_blank(self.crop_tile(pixels, corners[-1])[::2, ::2]):
            corners.pop()
        return corners


def load_samples(source: Any, *, tile_size: int | str | None = None, value_range: str | None = None) -> SampleSet:
    """List the faces in a source, splitting grids into tiles. Files are decoded later, on demand.

    Parameters
    ----------
    source : path, ndarray, tensor, PIL image, or an iterable of the last three
    tile_size : int or str, optional
        The size of one face in a grid: 256 or "512x768". Detected for files; in-memory grids require it.
    value_range : {"0..1", "-1..1", "0..255", "0..65535"}, optional
        The range of an array's values. Inferred by default.

    Returns
    -------
    SampleSet
    """
    options = Options.validate_options({"tile_size": tile_size, "value_range": value_range})
    if not isinstance(source, str | Path):
        return SampleSet(list(split_grids(ArrayStream(options.value_range).iterate_images(source), options.tile_size)))
    listing = list_samples(Path(source).expanduser().absolute(), options.value_range)
    return SampleSet(list(_split_grid_files(listing.pictures, options.tile_size)), listing.skipped)


def split_grids(images: Iterable[LazyImage], tile_size: str | None) -> Iterator[LazyImage]:
    """Split in-memory grids into tiles.

    Parameters
    ----------
    images : iterable of LazyImage
    tile_size : str or None
        "256" or "512x768". With None, no image is split.

    Yields
    ------
    LazyImage
    """
    for image in images:
        if not tile_size or _is_single_tile(image, tile_size):
            yield image
            continue
        try:
            pixels = image.pixels(FULL_IMAGE_SIZE)
        except InputError:  # `decode_sample` reports the error in this image's row.
            yield _mark_as_checked(image, tile_size)
            continue
        layout = _detect_layout(pixels, tile_size, _has_grid_name(image))
        _validate_tile_size(image, layout, tile_size)
        if not layout:
            yield _mark_as_checked(image, tile_size)
            continue
        # A view is pickled without the rest of the grid.
        tiles = [layout.crop_tile(pixels, corner) for corner in layout.list_filled_corners(pixels)]
        yield from _create_tiles(image, [functools.partial(np.copy, tile, "C") for tile in tiles], tile_size)


def find_uncut_grid(image: LazyImage, pixels: np.ndarray, boxes: Sequence[RotatedBox]) -> str:
    """Detect a grid that was not examined when the samples were listed, if `boxes` suggest a lattice.

    Parameters
    ----------
    image : LazyImage
    pixels : uint8 ndarray of shape (height, width, 3)
        `image` at any scale.
    boxes : sequence of RotatedBox
        The faces in `pixels`.

    Returns
    -------
    str
        The tile size as "WxH"; empty if `image` is not a grid.
    """
    if image.is_grid_checked:
        return ""
    lattices = [
        lattice
        for lattice in _fit_lattices(boxes, pixels.shape, MIN_UNNAMED_TILE_COUNT)
        if len(boxes) >= MIN_DETECTION_RATE * lattice.tile_count
    ]
    if len(boxes) == 1 and _fills_quadrant(boxes[0], pixels.shape):
        lattices = [Lattice(2, 2)]  # The cascades stop at the first large face.
    if not lattices:
        return ""
    layout = _select_layout(cv2.cvtColor(image.pixels(FULL_IMAGE_SIZE), cv2.COLOR_RGB2GRAY), lattices)
    return layout.tile_size if layout else ""


def detect_grid(pixels: np.ndarray, *, has_grid_name: bool = False) -> GridLayout | None:
    """Return the layout of the lattice of faces in uint8 `pixels` of shape (height, width, 3), or None."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    min_tile_count = 2 if has_grid_name else MIN_UNNAMED_TILE_COUNT
    previous_boxes: list[RotatedBox] = []
    previous_layout: GridLayout | None = None
    for level, boxes in enumerate(_scan_pyramid(gray)):
        # A grid can give one large false positive, so the second level must confirm a portrait.
        if level == 1 and len(boxes) <= 1 and not has_grid_name and _is_portrait(gray, previous_boxes):
            return None
        # The face sizes of one grid can span two pyramid levels.
        merged_boxes = boxes + [box for box in previous_boxes if not any(map(box.overlaps, boxes))]
        layout = _select_layout(gray, _fit_lattices(merged_boxes, gray.shape, min_tile_count))
        if previous_layout:
            # The first level with a layout may have detected only the largest faces, whose lattice is too coarse.
            return layout if layout and len(layout.corners) > len(previous_layout.corners) else previous_layout
        previous_boxes = boxes
        previous_layout = layout
    return previous_layout


def _scan_pyramid(gray: np.ndarray) -> Iterator[list[RotatedBox]]:
    """Yield the faces at each halving of the tile size. Only a top-left window is scanned, which bounds the cost."""
    tile_size = float(min(gray.shape))
    while tile_size >= max(MIN_SCANNED_TILE_SIZE, min(gray.shape) / MAX_TILES_PER_AXIS):
        scale = SCAN_TILE_SIZE / tile_size
        window_size = round(SCAN_WINDOW_SIZE / scale)
        window = gray[:window_size, :window_size]
        config = DetectorConfig(FRONTAL_CASCADE, round(scale * min(window.shape)), SCAN_FACE_SIZE_RANGE, 2)
        yield [detection.box for detection in run_cascade(window, config)]
        tile_size /= 2


def _fit_lattices(boxes: Sequence[RotatedBox], shape: tuple[int, ...], min_tile_count: int) -> list[Lattice]:
    """Return the lattices that match the spacing of `boxes` and center most of them in a tile, best fit first."""
    if len(boxes) < 2:
        return []
    height, width = shape[:2]
    box_array = np.array(boxes)[:, :3]
    size_ratios = box_array[:, 2] / np.median(box_array[:, 2])
    # False positives that span two tiles would halve a stride.
    x, y, sizes = box_array[size_ratios < MAX_FACE_SIZE_RATIO].T
    x_stride = _estimate_stride(x, y, sizes)
    y_stride = _estimate_stride(y, x, sizes)
    # An axis without adjacent faces has one tile, or square tiles whose faces were missed.
    column_counts = _list_tile_counts(width, x_stride) or {1, *_list_tile_counts(width, y_stride)}
    row_counts = _list_tile_counts(height, y_stride) or {1, *_list_tile_counts(height, x_stride)}
    lattices = set(itertools.starmap(Lattice, itertools.product(column_counts, row_counts)))
    if not x_stride or not y_stride:  # In a strip of square tiles, missed faces can multiply the only stride.
        lattices.add(Lattice(max(1, round(width / height)), max(1, round(height / width))))
    residuals = {}
    for lattice in sorted(lattices):
        tile_width = width / lattice.column_count
        tile_height = height / lattice.row_count
        aspect_ratio = max(tile_width, tile_height) / min(tile_width, tile_height)
        if lattice.tile_count < min_tile_count or aspect_ratio > MAX_TILE_ASPECT_RATIO:
            continue
        relative_x = x / tile_width % 1
        relative_y = y / tile_height % 1
        is_large = sizes > MIN_TILE_FACE_FRACTION * min(tile_width, tile_height)
        is_inlier = is_large & _is_centered(relative_x, relative_y)
        if is_inlier.sum() >= max(2, MIN_FACE_RATE * len(sizes)):
            residuals[lattice] = np.abs(relative_x - 0.5).mean() + np.abs(relative_y - np.median(relative_y)).mean()
    return sorted(residuals, key=residuals.__getitem__)


def _estimate_stride(positions: np.ndarray, cross_positions: np.ndarray, sizes: np.ndarray) -> float | None:
    """Return the median distance along one axis from a face to the next, or None if no face follows another."""
    distances = positions - positions[:, None]
    cross_distances = np.abs(cross_positions - cross_positions[:, None])
    is_successor = (distances > 0.8 * sizes) & (cross_distances < 1.2 * distances)
    strides = np.where(is_successor, distances, np.inf).min(1)[is_successor.any(1)]
    # A missed face doubles a distance, so take the lower of two middle values.
    return float(np.quantile(strides, 0.5, method="lower")) if strides.size else None


def _list_tile_counts(length: int, stride: float | None) -> set[int]:
    """Return the tile counts along `length` pixels that are within `STRIDE_TOLERANCE` of `stride`."""
    if stride is None:
        return set()
    min_count = max(1, round(length / stride / STRIDE_TOLERANCE))
    max_count = min(MAX_TILES_PER_AXIS, round(length / stride * STRIDE_TOLERANCE))
    return set(range(min_count, max_count + 1))


def _select_layout(gray: np.ndarray, lattices: Sequence[Lattice]) -> GridLayout | None:
    """Return the layout of the first of `lattices` that divides `gray` exactly and has a face in most tiles."""
    layouts = filter(None, (_fit_padding(gray, lattice) for lattice in lattices))
    return next(
        (layout for layout in itertools.islice(layouts, PROBED_LAYOUT_COUNT) if _has_tile_faces(gray, layout)), None
    )


def _fit_padding(gray: np.ndarray, lattice: Lattice) -> GridLayout | None:
    """Return the layout of `lattice` with the widest padding that `gray` shows, or None if it leaves a remainder."""
    layouts = filter(None, (_build_layout(gray, lattice, padding, border) for padding, border in SPACINGS))
    return min(layouts, key=lambda layout: layout.width * layout.height, default=None)


def _fit_tile_size(gray: np.ndarray, tile_size: str) -> GridLayout | None:
    """Return the layout with tiles of `tile_size` and the least padding, or None if there is none."""
    height, width = gray.shape
    tile_width, tile_height = _parse_tile_size(tile_size)
    for padding, border in SPACINGS:
        column_count, x_remainder = divmod(width - 2 * border + padding, tile_width + padding)
        row_count, y_remainder = divmod(height - 2 * border + padding, tile_height + padding)
        lattice = Lattice(column_count, row_count)
        is_exact = min(lattice) > 0 and lattice.tile_count > 1 and not x_remainder and not y_remainder
        if is_exact and (layout := _build_layout(gray, lattice, padding, border)):
            return layout
    return None


def _build_layout(gray: np.ndarray, lattice: Lattice, padding: int, border: int) -> GridLayout | None:
    """Return the layout, or None if the tiles leave a remainder or `gray` does not show the padding."""
    height, width = gray.shape
    x_stride, x_remainder = divmod(width - 2 * border + padding, lattice.column_count)
    y_stride, y_remainder = divmod(height - 2 * border + padding, lattice.row_count)
    if x_remainder or y_remainder or min(x_stride, y_stride) <= padding:
        return None
    lefts = range(border, border + lattice.column_count * x_stride, x_stride)
    tops = range(border, border + lattice.row_count * y_stride, y_stride)
    layout = GridLayout(x_stride - padding, y_stride - padding, lefts, tops)
    return layout if not padding or _has_uniform_padding(gray, layout) else None


def _apply_tile_size(pixels: np.ndarray, tile_size: str, has_grid_name: bool) -> GridLayout | None:
    """Return the layout that `tile_size` gives, unless `pixels` show a single subject."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    layout = _fit_tile_size(gray, tile_size)
    if not layout or has_grid_name:
        return layout
    working_pixels = limit_image_size(pixels, WORKING_IMAGE_SIZE)
    boxes = detect_cascade_faces(working_pixels)
    is_single_subject = len(boxes) == 1 and (_is_portrait(working_pixels, boxes) or not _has_tile_faces(gray, layout))
    return None if is_single_subject else layout


def _fills_quadrant(box: RotatedBox, shape: tuple[int, ...]) -> bool:
    """Return whether `box` is a close-up portrait in one tile of a 2×2 grid."""
    tile_height = shape[0] / 2
    tile_width = shape[1] / 2
    is_large = MAX_TILE_FACE_FRACTION < box.size / min(tile_width, tile_height) < 1
    return bool(is_large and _is_centered(box.x / tile_width % 1, box.y / tile_height % 1))


def _is_centered(relative_x: Any, relative_y: Any) -> Any:
    """Return whether a face is where a portrait has it. The coordinates, scalars or arrays, are fractions of a tile."""
    return (abs(relative_x - 0.5) < 0.2) & (relative_y > 0.15) & (relative_y < 0.7)


def _is_portrait(pixels: np.ndarray, boxes: Sequence[RotatedBox]) -> bool:
    """Return whether there is one face, either too large for a tile or centered."""
    if len(boxes) != 1:
        return False
    height, width = pixels.shape[:2]
    face_fraction = boxes[0].size / max(height, width)
    is_centered = abs(boxes[0].x / width - 0.5) < 0.12 and height < 2 * width
    return face_fraction > MAX_TILE_FACE_FRACTION or (is_centered and face_fraction > MAX_TILE_FACE_FRACTION / 3)


def _split_grid_files(images: Sequence[LazyImage], tile_size: str | None) -> Iterator[LazyImage]:
    layouts: dict[LazyImage, GridLayout | None] = {}

    def get_layout(image: LazyImage) -> GridLayout | None:
        if image not in layouts:
            layouts[image] = _load_file_layout(image, tile_size)
        return layouts[image]

    images_by_size = defaultdict(list)
    for image in images:
        images_by_size[image.size].append(image)

    def probe_sizes(sizes: Sequence[tuple[int, int]]) -> list[GridLayout | None]:
        # Images of one size are nearly always of one kind, so only a few are probed. `find_uncut_grid` gets the rest.
        groups = (images_by_size[size] for size in sizes)
        return [
            next(filter(None, map(get_layout, group[:: len(group) // -PROBED_FILE_COUNT])), None) for group in groups
        ]

    sizes = list(filter(None, images_by_size))
    layouts_by_size = dict(zip(sizes, itertools.chain.from_iterable(map_batches(probe_sizes, sizes, 1)), strict=True))
    for image in images:
        has_grid_name = _has_grid_name(image)
        if image.size and (image in layouts or layouts_by_size[image.size] or tile_size or has_grid_name):
            # An early training snapshot has no detectable faces, so it takes the layout of the later ones.
            fallback_layout = layouts_by_size[image.size] if has_grid_name else None
            yield from _split_file(image, get_layout(image) or fallback_layout, tile_size)
        else:
            yield image


def _load_file_layout(image: LazyImage, tile_size: str | None) -> GridLayout | None:
    """Detect the layout through the disk cache, since a search that finds no grid in a scene takes about 0.2 s."""
    if _is_single_tile(image, tile_size):
        return None

    def compute_key() -> str:
        return compute_hash(_CODE_HASH, cv2.__version__, image.content_hash, _has_grid_name(image), tile_size)

    def compute_arrays() -> Arrays:
        layout = _detect_layout(_load_full_pixels(image.load_content), tile_size, _has_grid_name(image))
        if not layout:
            return {}
        ranges = [(offsets.start, offsets.stop, offsets.step) for offsets in (layout.lefts, layout.tops)]
        return {"size": np.array([layout.width, layout.height]), "ranges": np.array(ranges)}

    try:
        arrays = load_or_compute(get_cache_directory() / "grids", compute_key, compute_arrays)
    except InputError:  # `decode_sample` reports an unreadable image in its row.
        require_opencv()
        return None
    if not arrays:
        return None
    width, height = arrays["size"].tolist()
    lefts, tops = itertools.starmap(range, arrays["ranges"].tolist())
    layout = GridLayout(width, height, lefts, tops)
    _validate_tile_size(image, layout, tile_size)
    return layout


def _detect_layout(pixels: np.ndarray, tile_size: str | None, has_grid_name: bool) -> GridLayout | None:
    layout = _apply_tile_size(pixels, tile_size, has_grid_name) if tile_size else None
    return layout or detect_grid(pixels, has_grid_name=has_grid_name)


def _validate_tile_size(image: LazyImage, layout: GridLayout | None, tile_size: str | None) -> None:
    if layout and tile_size and layout[:2] != _parse_tile_size(tile_size):
        raise InputError(f"{image.name} is a grid of {layout.tile_size} tiles, not of size {tile_size}.")


def _split_file(image: LazyImage, layout: GridLayout | None, tile_size: str | None) -> list[LazyImage]:
    if not layout:
        return [_mark_as_checked(image, tile_size)]
    try:
        corners = layout.list_filled_corners(_load_full_pixels(image.load_content))
    except InputError:  # `decode_sample` reports the error in this image's row.
        return [image]
    load_tile = functools.partial(_load_tile, image.load_content, layout.width, layout.height)
    return _create_tiles(image, [functools.partial(load_tile, *corner) for corner in corners], tile_size)


def _mark_as_checked(image: LazyImage, tile_size: str | None) -> LazyImage:
    """Flag an image in which no grid was found, so that it needs no second search."""
    return dataclasses.replace(image, is_grid_checked=not _is_single_tile(image, tile_size))


def _create_tiles(
    image: LazyImage, tile_loaders: Sequence[Callable[[], np.ndarray]], tile_size: str | None
) -> list[LazyImage]:
    tiles = [
        LazyImage(
            f"{image.name}#{index:03d}",
            load_tile,
            prompt=image.prompt,
            prompt_error=image.prompt_error,
            is_grid_checked=not tile_size,  # A `tile_size` that is too large gives tiles that are grids themselves.
        )
        for index, load_tile in enumerate(tile_loaders)
    ]
    return tiles or [image]


def _has_uniform_padding(gray: np.ndarray, layout: GridLayout) -> bool:
    """Require padding that is uniform and, unlike a plain background, contrasts with the adjacent tiles."""
    padding = layout.lefts.step - layout.width
    padding_strips = []
    tile_edges = []
    for lines, offsets in ((gray, layout.tops), (gray.T, layout.lefts)):
        for offset in filter(None, offsets[:3]):
            padding_strips.append(lines[offset - padding : offset, ::3].ravel())
            tile_edges.append(lines[offset, ::3])
    padding_values = np.concatenate(padding_strips)
    padding_std = padding_values.std()
    if padding_std >= MAX_PADDING_STD:
        return False
    return bool(np.abs(np.concatenate(tile_edges) - padding_values.mean()).mean() > max(1, 2 * padding_std))


def _has_tile_faces(gray: np.ndarray, layout: GridLayout) -> bool:
    """Return whether `MIN_FACE_RATE` of the tiles have one centered face, in a few 2×2 blocks on the diagonal."""
    filled_corners = set(layout.list_filled_corners(gray[..., None]))
    block_corners: list[Corner] = []
    for position in PROBE_POSITIONS:
        row = int(position * len(layout.tops))
        column = int(position * len(layout.lefts))
        block_corners += itertools.product(layout.tops[row : row + 2], layout.lefts[column : column + 2])
    probes = [corner for corner in dict.fromkeys(block_corners) if corner in filled_corners]
    miss_count = 0
    for corner in probes:
        boxes = detect_upright_faces(layout.crop_tile(gray, corner))
        if len(boxes) != 1 or not _is_centered(boxes[0].x / layout.width, boxes[0].y / layout.height):
            miss_count += 1
        if miss_count > (1 - MIN_FACE_RATE) * len(probes):
            return False
    return len(probes) - miss_count >= min(MIN_UNNAMED_TILE_COUNT, max(2, len(probes)))


def _is_blank(tile: np.ndarray) -> bool:
    """Return whether `tile` has one color, apart from JPEG ringing at its edges."""
    return bool((np.abs(tile - np.median(tile, (0, 1))) <= 1).mean() > 0.8)


def _parse_tile_size(tile_size: str) -> tuple[int, int]:
    sizes = tile_size.split("x")
    return int(sizes[0]), int(sizes[-1])


def _is_single_tile(image: LazyImage, tile_size: str | None) -> bool:
    return bool(tile_size and image.size == _parse_tile_size(tile_size))


def _has_grid_name(image: LazyImage) -> bool:
    return bool(GRID_NAME_PATTERN.fullmatch(PurePosixPath(image.name).stem))


def _load_tile(load_content: Callable[[], Any], width: int, height: int, top: int, left: int) -> np.ndarray:
    pixels = _load_full_pixels(load_content)
    if top + height > pixels.shape[0] or left + width > pixels.shape[1]:
        raise InputError("the grid's file has changed")
    return pixels[top : top + height, left : left + width].copy()


def _load_full_pixels(load_content: Callable[[], Any]) -> np.ndarray:
    """Decode a grid once for all its tiles. `read_content` converts I/O errors to `InputError`."""
    return LazyImage("", functools.partial(_grid_cache.load_value, load_content)).read_content()


def _decode_grid(load_content: Callable[[], Any]) -> np.ndarray:
    return LazyImage("", load_content).pixels(FULL_IMAGE_SIZE)


_grid_cache = SourceCache(_decode_grid, lambda pixels: pixels.nbytes / MAX_CACHED_GRID_BYTES)
