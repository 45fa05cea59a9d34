"""Jobs, runs and schedules as an app sees them, and every command on them."""
