"""What a worker does: turn slots into runs, claim, attempt, record, rescue and prune."""
