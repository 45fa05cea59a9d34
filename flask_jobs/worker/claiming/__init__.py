"""Which ready runs a worker takes, and how many."""
