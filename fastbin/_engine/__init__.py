"""Runs jobs: decides what is left to do, spreads it over threads or a cluster, and accounts for it."""
