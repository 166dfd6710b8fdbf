"""Stands in for ais_bench: runner.py INPUTS OUTPUTS [SUFFIX]. A result is its input's SHA-256.

It notes each call in calls.jsonl. A file named fail-NAME, skip-NAME or hang-NAME makes it do that on input NAME.
One named overlap makes its next call wait for the chunk after its own.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

inputs, outputs = map(Path, sys.argv[1:3])
suffix, names = (*sys.argv, "_0.bin")[3], sorted(path.name for path in inputs.glob("*.bin"))
dated = outputs / f"2024_01_01-{time.time_ns()}"
dated.mkdir()
if Path("overlap").exists():
    os.remove("overlap")
    deadline = time.monotonic() + 30
    while len(list(inputs.parent.glob("*/.fastbin/manifest.json"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
used = sum(os.path.getsize(path) for path in inputs.parent.glob("*/*.bin"))
with open("calls.jsonl", "a") as log:
    print(
        json.dumps({"names": names, "bytes": used, "words": sys.argv[4:], "pid": os.getpid(), "at": str(inputs)}),
        file=log,
    )
for name in names:
    if Path(f"fail-{name}").exists():
        sys.exit(3)
    if Path(f"hang-{name}").exists():
        try:
            Path("hanging").touch()
            time.sleep(100)
        except KeyboardInterrupt:
            Path("interrupted").touch()
            sys.exit(1)
    if not Path(f"skip-{name}").exists():
        (dated / (name.partition(".")[0] + suffix)).write_text(hashlib.sha256((inputs / name).read_bytes()).hexdigest())
(outputs / "summary.json").write_text(json.dumps(names))
