"""Compiles the kernels and prints a marshalled list of object files, or with `--assembly` their text."""

import contextlib
import gc
import marshal
import multiprocessing
import os
import sys

import llvmlite.binding as llvm
import numba

from fastbin._kernels.source import target
from fastbin._kernels.source.jit import ENTRY_POINTS
from fastbin._kernels.source.linux import cached, direct, files  # noqa: F401  (importing registers the entry points)
from fastbin._kernels.source.pixel import area, floats  # noqa: F401
from fastbin._system.machine import usable_cpus

_C_LIBRARY = {"memmove", "memset", "memchr", "sin", "floorf"}
_SYSTEM_CALLS = {"syscall", "__errno_location"}
_MOST_PROCESSES = 6  # The longest entry point takes about that share of the time.


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    if hasattr(llvm, "create_pass_builder"):
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = False
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return
    # The llvmlite of numba 0.60, which is the last with wheels for glibc 2.17.
    builder = llvm.create_pass_manager_builder()
    passes = llvm.create_module_pass_manager()
    builder.opt_level = 2
    builder.inlining_threshold = 225
    builder.loop_vectorize = builder.disable_unroll_loops = True
    machine.add_analysis_passes(passes)
    builder.populate(passes)
    passes.run(module)
    passes.run(module)  # Only now does it see that no kernel raises, and drop the calls into Python.


def _compiled(number: int) -> bytes:
    function = ENTRY_POINTS[number]
    words = [numba.int64] * function.__code__.co_argcount
    compiled = numba.cfunc(numba.int64(*words), error_model="numpy", _nrt=False, no_rewrites=True)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.native_name:
            value.name = f"fastbin_{function.__name__}"
        elif not value.is_declaration:
            value.linkage = "internal"
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.CPU, features=target.FEATURES, opt=2, reloc="pic", codemodel="small"
    )
    _optimise(module, machine)
    needed = {f.name for f in module.functions if f.is_declaration and not f.name.startswith(("llvm.", "fastbin_"))}
    if barred := needed - _C_LIBRARY - (_SYSTEM_CALLS if ".linux." in function.__module__ else set()):
        raise RuntimeError(f"{function.__name__} may not call {sorted(barred)}")
    return machine.emit_assembly(module).encode() if "--assembly" in sys.argv else machine.emit_object(module)


def main() -> None:
    gc.disable()
    sys.modules["scipy"] = None  # type: ignore[assignment]  # numba would import it to look for a BLAS.
    numba.core.registry.cpu_target.target_context.refresh()  # Once, and not in each forked process.
    for function in ENTRY_POINTS:  # numba links machine code of its own, which nothing runs.
        llvm.add_symbol(f"fastbin_{function.__name__}", id(function))
    numbers = range(len(ENTRY_POINTS))
    compile_all = map
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, RuntimeError):  # No processes or threads to be had.
            pool = multiprocessing.get_context("fork").Pool(min(usable_cpus(), _MOST_PROCESSES))
            compile_all = stack.enter_context(pool).imap  # type: ignore[assignment]
        codes = list(compile_all(_compiled, numbers))
    sys.stdout.buffer.write(b"".join(codes) if "--assembly" in sys.argv else marshal.dumps(codes))
    sys.stdout.flush()
    os._exit(0)  # Nothing is worth the time that taking numba apart needs.


main()
