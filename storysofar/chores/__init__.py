"""The worker's housekeeping."""
