"""The views. Each parses its request, calls the client and hands JSON values to `responses`."""
