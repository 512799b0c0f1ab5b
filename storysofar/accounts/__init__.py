"""The state of each provider's account: what is wrong with it, and how many calls it takes at a time."""
