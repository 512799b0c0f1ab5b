"""The settings, and the file in which the dashboard saves them."""
