"""What drives a worker: a web server, its requests, a process of its own, or Celery."""
