import pytest

from tests.providers.scripted import scripted


@pytest.fixture
def server():
    with scripted() as running:
        yield running
