"""What drives the engine: a web server, its requests, a process of its own, or Celery."""
