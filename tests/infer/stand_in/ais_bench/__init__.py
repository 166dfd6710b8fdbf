"""A stand-in for the documented interface of ais_bench. It runs on Python 3.7 with NumPy alone."""
