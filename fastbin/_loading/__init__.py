"""Takes samples from a source to tensors in memory, for every command that makes any."""
