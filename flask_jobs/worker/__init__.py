"""The worker: it fires slots, claims runs, has them executed and stores their outcomes."""
