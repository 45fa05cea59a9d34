"""What an operator is shown, by the admin pages and the command line alike."""
