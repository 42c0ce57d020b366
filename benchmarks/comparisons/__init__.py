"""The baseline and product measurements of `benchmarks.table`. Each function runs in its own process."""
