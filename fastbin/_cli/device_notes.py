"""What `convert`, `mount` and `run` tell of tensors that were made for a device."""

import argparse
import shlex
from typing import Any


def device_keys(args: argparse.Namespace, clipped_share: float | None = None) -> dict[str, Any]:
    """For `--json`. Only those that apply."""
    keys = {"atc_flag": _atc_flag(args), "clipped_share": clipped_share}
    return {key: value for key, value in keys.items() if value is not None}


def atc_note(args: argparse.Namespace) -> str:
    flag = _atc_flag(args)
    return f"the device normalises these tensors if atc gets {shlex.quote(flag)}" if flag else ""


def clipping_note(share: float | None) -> str:
    if not share:
        return "" if share is None else "no value was clipped"
    return f"{f'{share:.3%}' if share >= 1e-5 else 'under 0.001%'} of their values were clipped"


def with_notes(line: str, *notes: str) -> str:
    return "; ".join(filter(None, [line, *notes]))


def _atc_flag(args: argparse.Namespace) -> str | None:
    return f"--insert_op_conf={args.aipp_config}" if getattr(args, "aipp_config", None) else None
