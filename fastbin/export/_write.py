"""Traces, simplifies and checks a model in a scratch folder. Only a file that passes takes its place."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxsim
import torch

from fastbin._base.errors import FastbinError, RefusedError, error_text
from fastbin._recipe.onnx_files import PUBLISHED_KEY, RECIPE_KEY
from fastbin._recipe.stored import dump_recipe
from fastbin._system.guard import OutputFile
from fastbin.export._compare import MismatchError
from fastbin.export._exporters import Attempt, attempts, export, next_useful_opset
from fastbin.export._muting import STDERR, muted
from fastbin.export._plan import ExportPlan
from fastbin.export._probe import Probe, make_probes
from fastbin.export._read_back import check_interface, check_outputs
from fastbin.export._runtime import outputs_copied
from fastbin.export._scratch import scratch_folder

SIMPLIFY_CHECKS = 3
DISK_ADVICE = "Check the free space and permissions of its folder"

Tell = Callable[[str], None]


@dataclass(frozen=True)
class ExportedFile:
    opset: int
    exporter: str
    output_names: tuple[str, ...]


class _StepError(Exception):
    """One step of one attempt failed. Its cause is the library's own error."""

    def __init__(self, failure: str, advice: str) -> None:
        super().__init__(f"{failure}. {advice}")
        self.failure = failure


def write_onnx(plan: ExportPlan, target: OutputFile, *, simplify: bool, report: Tell) -> ExportedFile:
    path = target.path
    if sum(tensor.nbytes for tensor in plan.model.parameters()) > onnx.checker.MAXIMUM_PROTOBUF:
        raise RefusedError("the weights exceed the 2 GiB that one ONNX file holds", "Export a smaller variant")
    with scratch_folder(path.resolve().parent) as scratch, _attention_unfused():
        report("Running the model in PyTorch")
        plan.model.eval()
        probes = make_probes(plan)
        try:
            with target.writing(within=scratch) as draft:
                attempt = _first_that_passes(plan, probes, draft, simplify, report)
        except _StepError as error:
            raise FastbinError(f"{path} was not written. {error}") from error
        except OSError as error:
            raise FastbinError(f"{path} was not written. {error.strerror}. {DISK_ADVICE}") from error
    return ExportedFile(*attempt, tuple(probes[0].outputs))


def _first_that_passes(plan: ExportPlan, probes: Sequence[Probe], draft: Path, simplify: bool, report: Tell) -> Attempt:
    waiting = attempts(plan.opset)
    failures = []
    while True:
        attempt = waiting.pop(0)
        try:
            _write_checked(plan, probes, attempt, draft, simplify, report)
            return attempt
        except _StepError as error:
            if isinstance(error.__cause__, OSError):
                raise
            useful = next_useful_opset(attempt, error.__cause__)
            waiting = [one for one in waiting if one.exporter != attempt.exporter or one.opset >= useful]
            # A failure that only asks for a later opset is not the one to end on.
            if not any(one.exporter == attempt.exporter for one in waiting):
                failures.append(error)
            if waiting or error is not failures[0]:
                report(f"  {error.failure}")
            if not waiting:
                raise failures[0] from failures[0].__cause__


def _write_checked(
    plan: ExportPlan, probes: Sequence[Probe], attempt: Attempt, draft: Path, simplify: bool, report: Tell
) -> None:
    advice = "The model may need another --opset" if plan.opset else "Rewrite that part of the model for ONNX"
    with _step(f"Exporting at opset {attempt.opset} with {attempt.exporter}", advice, report):
        export(plan, probes, attempt, draft)
    if simplify:
        with _step("Simplifying with onnxsim", "Try --simplify False", report):
            _simplify(plan, probes[0], draft, report)
    if plan.recipe:
        with _step("Storing the recipe", DISK_ADVICE, report):
            model = onnx.load(draft, "protobuf")
            model.metadata_props.add(key=RECIPE_KEY, value=dump_recipe(plan.recipe))
            if plan.recipe.published:
                model.metadata_props.add(key=PUBLISHED_KEY, value="1")
            onnx.save(model, draft, "protobuf")
            del model
    with _step("Checking the file's interface", "Try another --opset, or --simplify False", report):
        check_interface(draft, plan, attempt.opset, probes)
    advice = "A model that branches on its input's values or sizes cannot be traced; otherwise try --simplify False"
    with _step("Comparing onnxruntime with PyTorch", advice, report):
        report("  " + check_outputs(draft, plan, probes))


@contextmanager
def _step(action: str, advice: str, report: Tell) -> Iterator[None]:
    report(action)
    try:
        yield
    except (Exception, SystemExit) as error:  # Four libraries, each with errors of its own, and the user's model.
        # The current exporter's own message is the same for every cause.
        shown = error.__cause__ if isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__ else error
        cause = str(error) if isinstance(error, MismatchError) else error_text(shown)
        if isinstance(error, OSError):
            advice = DISK_ADVICE
        raise _StepError(f"{action} failed: {cause.rstrip('.')}", advice) from error


@contextmanager
def _attention_unfused() -> Iterator[None]:
    """Without gradients, nn.MultiheadAttention and the transformer layers take a fused path that ONNX lacks."""
    enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(enabled)


def _simplify(plan: ExportPlan, probe: Probe, path: Path, report: Tell) -> None:
    # Each group norm costs onnxsim one round, and BiT has more than its default of 50 allows.
    os.environ.setdefault("ONNXSIM_FIXED_POINT_ITERS", "500")
    shapes = {name: list(tensor.shape) for name, tensor in probe.inputs.items()}
    # onnxsim's own random integers are all zero, which as a mask hides everything.
    data = probe.inputs if any(one.is_mask for one in plan.inputs) else None
    for fuse in (True, False):
        # onnxsim prints both outputs where they differ, and a line for each node that it cannot fold.
        with outputs_copied(), redirect_stdout(io.StringIO()), muted(STDERR):
            simplified, unchanged = onnxsim.simplify(
                onnx.load(path),
                check_n=SIMPLIFY_CHECKS,
                perform_optimization=fuse,
                test_input_shapes=shapes,
                input_data=data,
            )
        if unchanged:
            # Saved here, because onnxsim would move weights above 100 MB into a second file.
            onnx.save(simplified, path)
            return
        del simplified
        if fuse:  # Fused layers round differently, which in a deep transformer is enough.
            report("  Fusing layers moved the outputs past onnxsim's limit, so only constants are folded")
    raise MismatchError("the simplified model gives different outputs from the original")
