"""Compiles the kernels once per CPU, keeps the object files, and loads them.

Loading needs llvmlite alone, which starts ten times faster than numba with its own cache. The compiler
runs in a process of its own, so a caller's numba settings and memory are not involved.
"""

import contextlib
import ctypes
import functools
import hashlib
import logging
import marshal
import os
import platform
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastbin._base.errors import FastbinError
from fastbin._system.locks import locked
from fastbin._system.machine import require_linux

_log = logging.getLogger("fastbin")
_HERE = Path(__file__).parent
_DIGEST_BYTES = 32
_loading = threading.Lock()
if hasattr(os, "register_at_fork"):  # So that no child inherits half-loaded kernels and a held lock.
    os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


@functools.cache
def function(name: str, arguments: int) -> Callable[..., int]:
    """An entry point of the kernels. ctypes releases the GIL while it runs."""
    with _loading:
        address = _engine().get_function_address(f"fastbin_{name}")
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)(address)


@functools.cache
def _engine() -> Any:
    require_linux()
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in ("c.so.6", "m.so.6"):
        with contextlib.suppress(RuntimeError):
            llvm.load_library_permanently(f"lib{name}")
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    for code in marshal.loads(_object_code()):
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


def _target() -> tuple[str, str]:
    import llvmlite.binding as llvm

    if os.environ.get("FASTBIN_CPU"):
        return os.environ["FASTBIN_CPU"], ""
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        return "generic", ""


def _cache_name() -> str:
    import llvmlite

    key = hashlib.sha256(repr((platform.machine(), _target(), llvmlite.__version__)).encode())
    for path in sorted([_HERE / "records.py", *_HERE.glob("source/**/*.py")]):
        key.update(path.read_bytes())
    return f"kernels-{key.hexdigest()[:24]}"


def cache_state() -> tuple[str, str, Path | None, bool]:
    """The CPU, its features, the folder that has or would get the kernels, and whether it has them."""
    name = _cache_name()
    folders = _cache_folders()
    for folder in folders:
        if _cached(folder / name):
            return *_target(), folder, True
    return *_target(), next(filter(_can_keep, folders), None), False


def _can_keep(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return _is_private(folder) and os.access(folder, os.W_OK)
    return False


def _object_code() -> bytes:
    name = _cache_name()
    folders = _cache_folders()
    for folder in folders:
        if code := _cached(folder / name):
            return code
    for folder in filter(_can_keep, folders):
        with contextlib.suppress(OSError):
            return _compile_into(folder / name)
    _log.warning("no cache folder is writable, so each run compiles the kernels; set FASTBIN_CACHE_DIR to one")
    return compile_kernels()


def _cache_folders() -> list[Path]:
    user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    first = os.environ.get("FASTBIN_CACHE_DIR") or (os.path.isabs(user) and f"{user}/fastbin")
    spare = Path(os.environ.get("TMPDIR") or "/tmp", f"fastbin-{os.getuid()}")
    return [Path(first), spare] if first else [spare]


def _is_private(folder: Path) -> bool:
    """The cache holds code that will run, so nobody else may be able to write it."""
    status = folder.stat()
    return status.st_uid in (0, os.getuid()) and not status.st_mode & 0o002


def _cached(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes() if _is_private(path.parent) else b""
    except OSError:
        return None
    digest = stored[:_DIGEST_BYTES]
    code = stored[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def _compile_into(path: Path) -> bytes:
    # The lock only saves work: the digest already keeps a half-written file from being loaded.
    with locked(path.with_name("lock")):
        code = _cached(path)
        if code is None:
            code = compile_kernels()
            with contextlib.suppress(OSError):
                path.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def compile_kernels(*flags: str) -> bytes:
    import subprocess

    _log.info("compiling the kernels for this CPU; this takes a few seconds, only once")
    cpu, features = _target()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment.update(
        FASTBIN_TARGET_CPU=cpu,
        FASTBIN_TARGET_FEATURES=features,
        # The linked whole is optimised once; numba would do it again for every caller.
        NUMBA_OPT="0",
        PYTHONPATH=os.pathsep.join(filter(None, [str(_HERE.parents[1]), os.environ.get("PYTHONPATH")])),
    )
    command = [sys.executable, "-m", "fastbin._kernels.source", *flags]
    # Run from here, so that no module in the user's folder can shadow a library.
    result = subprocess.run(command, env=environment, cwd=_HERE, capture_output=True, check=False)
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip()[-600:]
        raise FastbinError(f"the kernels did not compile: {cause}\nCheck FASTBIN_CPU, or reinstall numba")
    return result.stdout
