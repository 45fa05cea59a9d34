"""One `Tracer` for each tracing system. Each module needs its extra."""
