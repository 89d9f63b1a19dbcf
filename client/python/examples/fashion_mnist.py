"""Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf, as Debian installs it."""

import gzip
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DIRECTORY = Path("/usr/share/datasets/fashion-mnist")


def load(directory: Path, part: str) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Returns rows of 784 pixels, and their labels. The parts are "train" and "t10k"."""

    def read(kind: str, header_bytes: int) -> NDArray[np.uint8]:
        path = directory / f"{part}-{kind}-ubyte.gz"
        try:
            return np.frombuffer(bytearray(gzip.decompress(path.read_bytes())), np.uint8)[
                header_bytes:
            ]
        except (OSError, EOFError) as error:
            sys.exit(f"{path}: {error}; install dataset-fashion-mnist, or give --data")

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8).astype(np.int64)
