"""Measurements, one command each: `python -m benchmarks.NAME`. docs/benchmarks.md has the figures."""
