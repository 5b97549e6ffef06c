"""Benchmarks of proxlab. Run each from the repository root on an idle machine: `python -m benchmarks.NAME`."""
