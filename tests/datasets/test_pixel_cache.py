import dataclasses

import numpy as np

from helpers.datasets import cache_reference_pixels
from helpers.io import LazyImage


def test_cached_pixels_follow_content_and_ignore_mutation(small_reference):
    for value in (10, 20):
        images = [LazyImage.from_pixels(np.full((8, 8, 3), value, np.uint8), name) for name in small_reference.names]
        image = cache_reference_pixels(dataclasses.replace(small_reference, pictures=images)).pictures[0]
        image.pixels()[:] = 0
        assert (image.pixels() == value).all()
        assert image.pixels(4).shape == (4, 4, 3)
