"""Synced chats, whose client tells us its story and leaves the folded messages out itself."""
