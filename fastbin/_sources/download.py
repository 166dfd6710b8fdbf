"""Fetches the official CIFAR-10 archive."""

import hashlib
import http.client
import os
import urllib.request
from collections.abc import Callable
from pathlib import Path

from fastbin._base.errors import RefusedError
from fastbin._sources.cifar import PYTHON_ARCHIVE
from fastbin._system.files import replacing

URL = f"https://www.cs.toronto.edu/~kriz/{PYTHON_ARCHIVE}"
MD5 = "c58f30108f718f92721af3b95e74349a"  # As published with the archive.
_BYTES = 170_498_071


def download_cifar10(path: str, url: str | None, progress: Callable[[int, int], None]) -> None:
    """Puts the archive into the folder `path`, or at `path` if that is an archive's name."""
    target = path if path.endswith(".tar.gz") else os.path.join(path, PYTHON_ARCHIVE)
    url = url or URL
    try:
        digest = hashlib.md5(usedforsecurity=False)
        done = 0
        with replacing(Path(target)) as partial:
            with open(partial, "wb") as file, urllib.request.urlopen(url, timeout=30) as response:
                total = int(response.headers.get("Content-Length") or _BYTES)
                while done <= _BYTES and (block := response.read(1 << 18)):
                    file.write(block)
                    digest.update(block)
                    done += len(block)
                    progress(done, total)
            if digest.hexdigest() != MD5:
                raise ValueError("the download does not have the official checksum")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise RefusedError(
            f"CIFAR-10 is not in {path}, and downloading {url} failed ({error})",
            f"Download {URL} on another machine and put it at {target}",
        ) from None
