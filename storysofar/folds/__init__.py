"""How a worker takes a job, and writes and publishes its recaps."""
