"""Benchmarks, which pytest does not collect. The README beside them describes them."""
