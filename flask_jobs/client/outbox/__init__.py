"""`session=`: runs that are enqueued in a transaction of the app's."""
