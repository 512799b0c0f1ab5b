"""A simulated provider and a sample chat, for trying the product with no key and no network."""
