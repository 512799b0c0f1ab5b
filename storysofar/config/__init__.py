"""How a process is set up: its settings, the file in which the dashboard saves them, and its log."""
