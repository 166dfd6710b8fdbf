"""Runs a model over a job's tensors, and keeps the results with their record: `infer` and `run`."""
