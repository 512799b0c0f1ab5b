"""The Celery worker that writes recaps."""
