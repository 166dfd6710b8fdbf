"""`evaluate`: running a model and scoring it in one pass, beside a baseline."""
