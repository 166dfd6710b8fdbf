"""Times `fastbin coco`, `export retinamask` and `infer` on one photograph, at 1344 pixels and K = 1000.

Run from the checkout, on Linux: python bench/export_full_size.py IMAGES [--weight_path FILE]
Without a checkpoint it uses the tests' seeded weights, which cost the same to run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
# In a process of its own, because a child's peak memory starts from its parent's.
SAVE_SEEDED_WEIGHTS = """
import sys
from fastbin.export._models.retinamask_config import RetinaMaskConfig
from tests.export import seeded
seeded.save_retinamask(sys.argv[1], seeded.retinamask_weights(RetinaMaskConfig()))
"""


def measure(folder: str, *arguments: str | Path) -> str:
    command = [sys.executable, "-m", "fastbin", *arguments]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - start
    if status:
        sys.exit(f"fastbin {arguments[0]} failed")
    cpu, gigabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    return f"| `fastbin {arguments[0]}` | {wall:.1f} s | {cpu:.1f} s | {gigabytes:.2f} GB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of photographs; the first is used")
    parser.add_argument("--weight_path", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        weights = args.weight_path.resolve() if args.weight_path else Path(folder, "seeded.pth")
        if not args.weight_path:
            subprocess.run([sys.executable, "-c", SAVE_SEEDED_WEIGHTS, weights], env=ENVIRONMENT, check=True)
        rows = [
            measure(folder, "coco", args.images.resolve(), "bins", "--limit", "1"),
            measure(folder, "export", "retinamask", "--weight_path", weights),
            measure(folder, "infer", "retinamask.onnx", "bins", "results"),
        ]
    print("| Step | Wall time | CPU time | Peak memory |", "|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
