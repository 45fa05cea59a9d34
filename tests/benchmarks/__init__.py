"""Benchmarks, which pytest does not collect. `docs/performance.md` describes them."""
