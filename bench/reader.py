"""Stands in for a device's runner. As a program, it gives each tensor of one folder its digest in another."""

import os
import sys
from pathlib import Path

import numpy as np

from fastbin._kernels.digests import digest


def contents(folder, names=None):
    """Each tensor's name and bytes, in order and in one buffer."""
    buffer = np.empty(0, np.uint8)
    for name in names or sorted(name for name in os.listdir(folder) if name.endswith(".bin")):
        with open(Path(folder, name), "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            buffer = buffer if len(buffer) == size else np.empty(size, np.uint8)
            if file.readinto(buffer) != size:
                sys.exit(f"{name} came short")
        yield name, buffer


def digests(folder):
    """By the journal's digest, which is ten times as fast as CRC-32 and so does not set the pace."""
    return {name.removesuffix(".bin"): digest([content]) for name, content in contents(folder)}


if __name__ == "__main__":
    for stem, found in digests(sys.argv[1]).items():
        Path(sys.argv[2], f"{stem}.txt").write_text(str(found))
