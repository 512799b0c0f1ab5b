"""The rules for one stored chat: whose it is, its options, what it hands on, and how it is erased."""
