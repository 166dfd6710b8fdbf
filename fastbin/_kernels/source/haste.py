"""Spares numba the work that these kernels have no use for. Only the compiler's own process imports this."""

import functools
import gc
import sys
from typing import Any

import numba

# Kernels have no `with` and no closures, and nobody reads their annotations.
_IDLE_PASSES = {"WithLifting", "InlineClosureLikes", "AnnotateTypes"}


def hasten_numba() -> None:
    gc.disable()
    sys.modules["scipy"] = None  # type: ignore[assignment]  # It would be imported to look for a BLAS.
    _leave_machine_code_to_us()
    _remember_signatures()
    _skip_idle_passes()
    numba.core.registry.cpu_target.target_context.refresh()  # Once, and not in each forked process.


def _leave_machine_code_to_us() -> None:
    """numba would also make machine code of its own for every function, which nothing runs.

    Its own optimising stays: without it, the resize kernels come out slower.
    """
    library = numba.core.codegen.JITCodeLibrary
    library._finalize_specific = lambda self: None
    # The pointer only has to be unique.
    library.get_pointer_to_function = lambda self, name: self._ensure_finalized() or id(self)
    numba.core.codegen.JITCPUCodegen.set_env = lambda self, name, environment: None


def _remember_signatures() -> None:
    """For every `+` of two integers, numba would try all that it knows of arrays, strings and dates again."""
    resolve = numba.types.Function.get_call_type
    remembered = functools.cache(lambda function, context, args: resolve(function, context, args, {}))

    def get_call_type(function: Any, context: Any, args: Any, keywords: Any) -> Any:
        return resolve(function, context, args, keywords) if keywords else remembered(function, context, tuple(args))

    numba.types.Function.get_call_type = get_call_type


def _skip_idle_passes() -> None:
    manager = numba.core.compiler_machinery.PassManager
    add = manager.add_pass
    manager.add_pass = lambda self, kind, *words: None if kind.__name__ in _IDLE_PASSES else add(self, kind, *words)
