"""What a process keeps in memory. Each use is checked against the store, or expires."""
