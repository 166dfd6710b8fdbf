"""onnxruntime's execution providers: finding one by its short name, and proving that it runs the whole model."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import platform
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType

import onnxruntime

from fastbin._base.errors import RefusedError, error_text, missing_extra

CPU = "CPUExecutionProvider"
# Each of these replaces the onnxruntime package.
_PACKAGES = {
    "cann": "onnxruntime-cann",
    "cuda": "onnxruntime-gpu",
    "tensorrt": "onnxruntime-gpu",
    "openvino": "onnxruntime-openvino",
    "migraphx": "onnxruntime-migraphx",
}
_NAMES_NODES = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
_EMULATED_SOC = "57"  # The emulator computes in float16 only for a chip that it is told.


@dataclass(frozen=True)
class Provider:
    name: str  # The short one.
    full_name: str
    version: str
    options: dict[str, str]

    @property
    def emulated(self) -> bool:
        return self.name == "qnn" and platform.machine() == "x86_64"

    def open(self, model: str | bytes, settings: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
        """Without `enable_fallback=False`, onnxruntime answers a provider's error by using the CPU."""
        if self.name != "qnn":
            providers = [(self.full_name, self.options)]
            return onnxruntime.InferenceSession(model, settings, providers=providers, enable_fallback=False)
        options = dict(self.options)
        # The record holds no path of this installation, so that a folder resumes from another.
        own = os.path.join(os.path.dirname(_qnn().get_qnn_htp_path()), options.get("backend_path", ""))
        if os.path.isfile(own):
            options["backend_path"] = own
        with _muted_stdout():
            devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == self.full_name]
            settings.add_provider_for_devices(devices, options)
            return onnxruntime.InferenceSession(model, settings, enable_fallback=False)


def find_provider(name: str, options: Mapping[str, str]) -> Provider:
    known = {_short(each): each for each in (*onnxruntime.get_all_providers(), "QNNExecutionProvider")}
    short = _short(name)
    if short not in known:
        raise RefusedError(f"onnxruntime has no provider named {name!r}", f"give one of {', '.join(sorted(known))}")
    if short == "qnn":
        version = f"onnxruntime-qnn {_qnn().__version__}, onnxruntime {onnxruntime.__version__}"
        return Provider(short, known[short], version, _qnn_defaults(options) | dict(options))
    if known[short] not in onnxruntime.get_available_providers():
        package = _PACKAGES.get(short, "a build of it that has this provider")
        raise RefusedError(
            f"this onnxruntime lacks the {short} provider",
            f"In fastbin's environment, uninstall onnxruntime and install {package}",
        )
    if short == "cpu" and options:
        raise RefusedError("the cpu provider takes no --provider-option", "name another with --provider")
    return Provider(short, known[short], f"onnxruntime {onnxruntime.__version__}", dict(options))


def installed_providers() -> list[str]:
    plug_ins = {"qnn"} if importlib.util.find_spec("onnxruntime_qnn") else set()
    return sorted(plug_ins.union(map(_short, onnxruntime.get_available_providers())))


def _short(name: str) -> str:
    return name.lower().removesuffix("executionprovider")


@functools.cache
def _qnn() -> ModuleType:
    """Qualcomm's provider is a plug-in, which is registered once in a process."""
    try:
        import onnxruntime_qnn
    except ImportError as error:
        refusal = missing_extra("qnn", error)
        raise RefusedError(refusal.cause, f"{refusal.fix}. Its onnxruntime-qnn needs Python 3.11 or later") from error
    try:
        if onnxruntime_qnn.EP_NAME not in onnxruntime.get_available_providers():
            with _muted_stdout():
                onnxruntime.register_execution_provider_library(
                    onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path()
                )
    except Exception as error:  # onnxruntime's errors share no base class.
        raise RefusedError(
            f"onnxruntime {onnxruntime.__version__} cannot load onnxruntime-qnn ({error_text(error)})",
            "Upgrade both packages. They need glibc 2.35 or later",
        ) from error
    return onnxruntime_qnn


def _qnn_defaults(given: Mapping[str, str]) -> dict[str, str]:
    options = {"offload_graph_io_quantization": "0"}  # Otherwise the CPU quantises the inputs.
    if "backend_type" not in given:
        options["backend_path"] = os.path.basename(_qnn().get_qnn_htp_path())
    if platform.machine() == "x86_64":
        options |= {"enable_htp_fp16_precision": "1", "soc_model": _EMULATED_SOC}
    return options


@contextlib.contextmanager
def _muted_stdout() -> Iterator[None]:
    """Qualcomm's compiler prints its progress there, where it would spoil --json."""
    if sys.stdout:
        sys.stdout.flush()
    with open(os.dup(1), "wb") as kept, open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 1)
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)
            os.dup2(kept.fileno(), 1)


def watch_fallback(settings: onnxruntime.SessionOptions, allowed: bool) -> None:
    """An older onnxruntime cannot say where each node runs. It can only refuse to use the CPU."""
    if _NAMES_NODES:
        settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    elif not allowed:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")


def cpu_nodes(session: onnxruntime.InferenceSession) -> list[str]:
    parts = session.get_provider_graph_assignment_info() if _NAMES_NODES else []
    return [f"{node.name} ({node.op_type})" for part in parts if part.ep_name == CPU for node in part.get_nodes()]
