"""Jobs: how they reach a worker, and how it writes and publishes recaps."""
