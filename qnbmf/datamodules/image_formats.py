"""What is known about image files without a decoder, which is slow to import."""

import numpy as np

SUFFIXES = frozenset(
    f".{name}"
    for name in ["png", "jpg", "jpeg", "jfif", "tif", "tiff", "bmp", "gif", "webp", "pbm", "pgm", "ppm", "avif"]
)
# By `dtype.type`, which is the same in either byte order. No value means white in floats and other integers.
WHITE: dict[type, int] = {np.bool_: 1, np.uint8: 255, np.uint16: 65535}
