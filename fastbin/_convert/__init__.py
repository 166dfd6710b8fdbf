"""Writes a job into a folder: decides what is left to do, spreads it over threads or a cluster, and accounts for it."""
