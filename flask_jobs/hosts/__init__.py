"""What drives the engine: a web server, requests, a stand-alone process or Celery."""
