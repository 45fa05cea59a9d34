"""All SQL. Each subject's module holds functions whose first argument is a `Transaction`."""
