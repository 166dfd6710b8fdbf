"""The networks. Each model has a `plan_*` function that turns a checkpoint into an `ExportPlan`."""
