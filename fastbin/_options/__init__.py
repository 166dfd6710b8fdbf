"""Typed records of options. A field is both a command's flag and the keyword of its function. No NumPy is imported."""
