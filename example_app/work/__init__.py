"""The jobs of the shop, by subject."""
