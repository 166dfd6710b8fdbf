"""What an evaluation found beside the metrics, in sentences for the terminal and the page."""

from collections.abc import Iterator

from fastbin._score.compare import notable_outputs
from fastbin._score.metrics import Metric, MetricTable

_OUTPUTS_SHOWN = 4


def drops_too_far(table: MetricTable) -> bool:
    return table["max_drop"] is not None and not round(table["drop"], 12) <= table["max_drop"]


def drop_lines(metric: Metric, table: MetricTable) -> Iterator[str]:
    drop = f"The drop in {metric.keys[0]} is {table['drop']:.4f}"
    if not table["drop_interval"]:
        yield f"{drop}. These images give no interval for it."
        return
    low, high = table["drop_interval"]
    yield f"{drop} (95% interval: {low:.4f} to {high:.4f})."
    if low > 0 or high < 0:
        yield f"The model is {'worse' if low > 0 else 'better'} than the baseline by more than chance explains."
    else:
        yield "The interval includes 0, so these images do not show that either model is better."


def problem_lines(metric: Metric, table: MetricTable) -> Iterator[str]:
    if drops_too_far(table):
        yield f"{metric.keys[0]} drops by {table['drop']:.6f}, which is more than --max-drop {table['max_drop']:g}"
    if table["failures"]:
        yield f"{len(table['failures']):,} image(s) failed, and the metrics leave them out"


def shown_outputs(table: MetricTable) -> list[MetricTable]:
    outputs = table["outputs"]
    return outputs if len(outputs) <= _OUTPUTS_SHOWN else [outputs[place] for place in notable_outputs(table)]


def output_lines(table: MetricTable) -> Iterator[str]:
    for output in shown_outputs(table):
        yield "Output {output} {name!r}: the cosine is {mean_cosine:.6f} on average, {min_cosine:.6f} at worst.".format(
            **output
        )
    if jump := table["first_jump"]:
        yield "The error first jumps at output {output} {name!r}: from {error_before:.2g} to {error:.2g}.".format(
            **jump
        )
    if table["not_compared"]:
        yield f"The outputs were not compared: {table['not_compared']}."
