"""The cost of making a small job durable while another program has gigabytes waiting for the same disk."""

import functools
import os
import shlex
import time

from bench.harness import OUT, Program, interleaved, table

_IMAGES = 100
_OTHER_MEGABYTES = 2000


def flushing(bench):
    ours, unflushed = (bench.fastbin("imagenet", *flags, count=_IMAGES) for flags in ([], ["--no-sync"]))
    then_sync = Program(["sh", "-ec", f"{shlex.join(unflushed.words)}; sync -f {OUT}"], source=ours.source)

    def seconds(program, megabytes):
        bench.prepare(program)
        with open(other := bench.scratch / "other", "wb") as file:
            file.writelines([os.urandom(10**6)] * megabytes)
        began = time.perf_counter()
        bench.output_of(program)
        took = time.perf_counter() - began
        other.unlink()
        return took

    programs = {"By default": ours, "`--no-sync`": unflushed, "`--no-sync`, then `sync -f`": then_sync}
    cases = [(name, megabytes) for name in programs for megabytes in (0, _OTHER_MEGABYTES)]
    times = interleaved({case: functools.partial(seconds, programs[case[0]], case[1]) for case in cases}, bench.runs)
    bench.clear()
    rows = [[name, f"{times[name, 0]:.2f}", f"{times[name, _OTHER_MEGABYTES]:.2f}"] for name in programs]
    return table([f"`imagenet`, {_IMAGES} images", "Seconds", "Beside 2 GB of another program's writes"], rows)
