"""The SQL that changes no run's stage.

Each subject's module holds functions whose first argument is a `Transaction`.
"""
