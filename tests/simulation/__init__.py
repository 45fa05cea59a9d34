"""The real workers, store and API under one seed and a virtual clock. See `__main__`."""
