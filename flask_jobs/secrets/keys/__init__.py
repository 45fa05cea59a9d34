"""Private and public keys, and the files that hold them."""
