"""Compiles the kernels and prints them as one object file, or with `--assembly` as text."""

import inspect
import sys
from typing import Any

import llvmlite.binding as llvm
import numba

from fastbin._kernels.source import target, write  # noqa: F401  (importing registers the entry points)
from fastbin._kernels.source.jit import ENTRY_POINTS

_C_LIBRARY = {"syscall", "__errno_location", "memmove", "memset", "memchr", "sin", "floorf"}


def _linked_module() -> Any:
    linked, names = None, {}
    for function in ENTRY_POINTS:
        words = [numba.int64] * len(inspect.signature(function).parameters)
        compiled = numba.cfunc(numba.int64(*words), error_model="numpy", _nrt=False)(function)
        names[compiled.native_name] = f"fastbin_{function.__name__}"
        module = llvm.parse_assembly(compiled.inspect_llvm())
        if linked is None:
            linked = module
        else:
            linked.link_in(module)
    assert linked is not None
    for value in (*linked.functions, *linked.global_variables):
        if value.name in names:
            value.name = names[value.name]
        elif not value.is_declaration:
            value.linkage = "internal"
    return linked


def main() -> None:
    module = _linked_module()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.CPU, features=target.FEATURES, opt=2, reloc="pic", codemodel="small"
    )
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    needed = {f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")}
    if needed - _C_LIBRARY:
        sys.exit(f"the kernels may call only the C library, but need: {sorted(needed - _C_LIBRARY)}")
    assembly = "--assembly" in sys.argv
    sys.stdout.buffer.write(machine.emit_assembly(module).encode() if assembly else machine.emit_object(module))


main()
