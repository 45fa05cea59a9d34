"""Jobs and runs as an app sees them, and the state that each app keeps for them."""
