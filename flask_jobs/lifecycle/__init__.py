"""The only code that changes the stage of a run.

Something that happens to a run is an event, from `events`. `transitions.decide` says what the event
makes of the run, and `changes.apply` stores that, with all that follows from it. Only claiming and
the moves between queued stages that concern any number of runs are plain SQL.
"""
