"""Brings facts and folded text back word for word when a turn needs it."""
