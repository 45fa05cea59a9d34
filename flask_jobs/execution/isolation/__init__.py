"""`isolated=True`: an attempt in a child process."""
