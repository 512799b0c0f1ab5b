"""Calls to an OpenAI-compatible provider, and what they cost."""
