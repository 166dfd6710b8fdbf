"""Traces, simplifies and checks a model in a scratch folder. Only a file that passes takes its place."""

import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnxsim
import torch

from fastbin._errors import FastbinError, RefusedError
from fastbin.export._compare import MismatchError
from fastbin.export._describe import error_text
from fastbin.export._plan import ExportPlan
from fastbin.export._probe import Probe, make_probes
from fastbin.export._read_back import check_interface, check_outputs
from fastbin.export._runtime import outputs_copied

SIMPLIFY_CHECKS = 3


def write_onnx(plan: ExportPlan, path: Path, *, simplify: bool, report: Callable[[str], None]) -> None:
    if sum(tensor.nbytes for tensor in plan.model.parameters()) > onnx.checker.MAXIMUM_PROTOBUF:
        raise RefusedError("the weights exceed the 2 GiB that one ONNX file holds. Export a smaller variant")

    @contextmanager
    def step(action: str, advice: str) -> Iterator[None]:
        report(action)
        try:
            yield
        except Exception as error:  # Four libraries, each with errors of its own.
            cause = str(error) if isinstance(error, MismatchError) else error_text(error)
            if isinstance(error, OSError):
                advice = "Check the free space and permissions of its folder"
            raise FastbinError(f"{path} was not written. {action} failed: {cause.rstrip('.')}. {advice}") from error

    untraceable = "A model that branches on its input's values or batch size cannot be traced"
    destination = path.resolve()
    with _scratch_folder(destination) as scratch:
        draft = Path(scratch, "model.onnx")
        report("Running the model in PyTorch")
        plan.model.eval()
        probes = make_probes(plan)
        with step(f"Exporting at opset {plan.opset}", "The model may need another --opset"):
            _trace(plan, probes[0], draft)
        if simplify:
            with step("Simplifying with onnxsim", "Try --simplify False"):
                _simplify(plan, probes[0], draft)
        with step("Checking the file's interface", "Try another --opset, or --simplify False"):
            check_interface(draft, plan, list(probes[0].outputs))
        with step("Comparing onnxruntime with PyTorch", f"{untraceable}; otherwise try --simplify False"):
            report("  " + check_outputs(draft, plan, probes))
        with step("Saving", "Give another --save_path"):
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(destination)


def check_save_path(path: Path, inputs: Sequence[Path]) -> None:
    if os.path.isdir(path):
        raise RefusedError(f"{path} is a folder. Give --save_path a file name, such as {path / 'model.onnx'}")
    if os.path.exists(path) and not path.is_file():
        raise RefusedError(f"{path} is not an ordinary file. Give another --save_path")
    if os.path.exists(path) and any(os.path.exists(source) and path.samefile(source) for source in inputs):
        raise RefusedError(f"{path} is an input of this export and would be lost. Give another --save_path")


def _scratch_folder(destination: Path) -> tempfile.TemporaryDirectory[str]:
    """Beside the destination, so that the last step is a rename within one file system."""
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".fastbin-export-", dir=destination.parent)
    except OSError as error:
        raise RefusedError(
            f"cannot write in {destination.parent}: {error.strerror}. Give another --save_path"
        ) from error


@contextmanager
def _native_stdout_discarded() -> Iterator[None]:
    """When the exporter fails, its C++ side prints the whole graph past `sys.stdout`."""
    with open(os.devnull, "wb") as nowhere, os.fdopen(os.dup(1), "wb") as original:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 1)


def _trace(plan: ExportPlan, probe: Probe, path: Path) -> None:
    names = [plan.input_name, *probe.outputs]
    with torch.no_grad(), warnings.catch_warnings(), _native_stdout_discarded():
        warnings.simplefilter("ignore", DeprecationWarning)
        # Warnings about the user's own model stay.
        warnings.filterwarnings("ignore", module=r"torch(vision)?(\.|$)")
        torch.onnx.export(
            plan.model,
            (torch.tensor(probe.input),),
            str(path),
            input_names=names[:1],
            output_names=names[1:],
            opset_version=plan.opset,
            dynamic_axes={name: {0: plan.batch_axis} for name in names} if plan.batch_axis else None,
            # The default exporter writes opset 18 whatever is asked for.
            dynamo=False,
        )


def _simplify(plan: ExportPlan, probe: Probe, path: Path) -> None:
    # Each group norm costs onnxsim one round, and BiT has more than its default of 50 allows.
    os.environ.setdefault("ONNXSIM_FIXED_POINT_ITERS", "500")
    shapes = {plan.input_name: list(probe.input.shape)}
    with outputs_copied():
        simplified, unchanged = onnxsim.simplify(onnx.load(path), check_n=SIMPLIFY_CHECKS, test_input_shapes=shapes)
    if not unchanged:
        raise MismatchError("the simplified model gives other outputs than the original")
    # Saved here, because onnxsim would move weights above 100 MB into a second file.
    onnx.save(simplified, path)
