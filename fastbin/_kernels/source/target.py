"""What the kernels are being compiled for. The loader passes it in the environment."""

import os
import platform

CPU = os.environ["FASTBIN_TARGET_CPU"]
FEATURES = os.environ["FASTBIN_TARGET_FEATURES"]
CONVERTS_HALVES = platform.machine() == "aarch64" or "+f16c" in FEATURES.split(",")
