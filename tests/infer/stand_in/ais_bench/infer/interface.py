"""A model is a JSON file: "inputs" and "outputs" as [name, ACL's data type, shape], and a NumPy "formula" of x.

Devices 0 and 1 exist. Each call is noted in calls.jsonl. If a file named fault holds die, hang or raise, that happens
from a worker's third batch on.
"""

import enum
import json
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

DataType = enum.Enum("DataType", {"float32": 0, "float16": 1, "int32": 3, "uint8": 4, "int64": 9})


def _described(name, datatype, shape, size=None):
    size = size or int(np.prod(shape)) * np.dtype(DataType(datatype).name).itemsize
    return SimpleNamespace(name=name, datatype=DataType(datatype), format=0, shape=shape, size=size, realsize=size)


class InferSession:
    def __init__(self, device_id, model_path):
        self.device = device_id
        self.batches = 0
        self.note("load")
        print("[INFO] acl init success", flush=True)
        if device_id > 1:
            raise RuntimeError("[107001] invalid device id")
        self.model = json.loads(Path(model_path).read_text())

    def note(self, call):
        with open("calls.jsonl", "a") as log:
            print(json.dumps({"call": call, "device": self.device, "pid": os.getpid(), "python": sys.prefix}), file=log)

    def get_inputs(self):
        return [_described(*each) for each in self.model["inputs"]]

    def get_outputs(self):
        return [_described(*each) for each in self.model["outputs"]]

    def infer(self, feeds, mode="static", custom_sizes=100000):
        assert [type(feed) for feed in feeds] == [np.ndarray] * len(feeds)
        assert [feed.nbytes for feed in feeds] == [each.size for each in self.get_inputs()]
        self.batches += 1
        fault = Path("fault").read_text() if self.batches > 2 and Path("fault").exists() else "infer"
        self.note(fault)
        if fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "hang":
            time.sleep(100)
        if fault == "raise":
            raise RuntimeError("[507011] model execution failed")
        return eval(self.model["formula"], {"np": np, "x": feeds[0], "feeds": feeds})

    def free_resource(self):
        self.note("free")
