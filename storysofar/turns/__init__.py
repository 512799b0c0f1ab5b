"""One chat request, from recognising it to recording it."""
