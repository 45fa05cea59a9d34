"""Which jobs exist: as the decorators declare them, for each app, and on other workers."""
