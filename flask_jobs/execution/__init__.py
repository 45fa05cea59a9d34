"""One attempt at a run: its claim, and the executors that call the job."""
