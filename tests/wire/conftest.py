import itertools

import pytest

from tests.product import prose


@pytest.fixture
def app(product, provider):
    """Builds the product with the stand-in under three names, and lets that tell a story."""
    numbers = itertools.count()
    provider.reply = lambda body: prose(f"Reply {next(numbers)} is", 80)
    kinds = ("anthropic", "openai", "openrouter")
    providers = {kind: {"kind": kind, "base": provider.url, "key": provider.key} for kind in kinds}
    return lambda **settings: product(**{"providers": providers, "budget_tokens": 1200, "recall_tokens": 0} | settings)
