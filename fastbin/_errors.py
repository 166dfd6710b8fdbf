"""The errors that fastbin raises on purpose. Each message names the file, the cause and the fix."""


class FastbinError(Exception):
    """Work was started and failed. The command line exits with 1."""


class RefusedError(FastbinError, ValueError):
    """The call or its input is wrong, and nothing was written. The command line exits with 2."""


class ImageError(FastbinError):
    """One image cannot be converted. A job records it and goes on with the others."""


def missing_extra(extra: str, error: ImportError) -> RefusedError:
    # The name `fastbin` on PyPI is another project's, so the advice installs from a path.
    return RefusedError(
        f"this needs the [{extra}] extra ({error}). "
        f"Install it with: pip install '/path/to/the/fastbin/checkout[{extra}]'"
    )
