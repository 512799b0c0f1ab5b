"""Keeps long chats cheap: answers with the recaps at hand, and writes new ones in the background."""
