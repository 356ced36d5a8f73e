"""Keep a reference's decoded pixels in memory, since every pipeline of a notebook reads them again."""

import dataclasses
import functools
from dataclasses import dataclass, field

import numpy as np

from helpers.datasets.reference import Reference
from helpers.io import WORKING_IMAGE_SIZE, LazyImage

# Enough for the London Set. A square image takes at most 200 kB at the working size.
MAX_CACHED_IMAGES = 1024


def cache_reference_pixels(reference: Reference) -> Reference:
    """Return a copy of `reference` whose images are decoded once in this process, at the working size.

    Parameters
    ----------
    reference : Reference

    Returns
    -------
    Reference
    """
    names = [item.name for item in dataclasses.fields(LazyImage)]
    images: list[LazyImage] = [
        _CachedImage(**{name: getattr(image, name) for name in names}) for image in reference.pictures
    ]
    return dataclasses.replace(reference, pictures=images)


class _CachedImage(LazyImage):
    def pixels(self, max_size: int = WORKING_IMAGE_SIZE) -> np.ndarray:
        if max_size != WORKING_IMAGE_SIZE:
            return super().pixels(max_size)
        return _decode_pixels(_ContentKey(self.content_hash, self)).copy()


@dataclass(frozen=True)
class _ContentKey:
    content_hash: str
    image: LazyImage = field(compare=False)


@functools.lru_cache(MAX_CACHED_IMAGES)
def _decode_pixels(key: _ContentKey) -> np.ndarray:
    return LazyImage.pixels(key.image)
