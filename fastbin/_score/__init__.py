"""From a model's result files to its accuracy, and to the differences between two sets of them."""
