import pytest

from tests.e2e.programs import path_from, serving
from tests.e2e.tavern import sillytavern
from tests.product import prose, text_in
from tests.servers import free_port


@pytest.fixture
def tavern(tmp_path, provider):
    provider.reply = lambda body: prose(f"Reply {len(provider.chat_calls)} is", 80)
    with sillytavern(tmp_path) as running:
        yield running


@pytest.fixture
def say(tavern, provider):
    """Plays one turn through `server`, lets its folds finish, and returns the text that the provider got."""

    def say(server, text=None):
        tavern.say(text or prose(f"Turn {len(tavern.texts)} is", 60))
        server.settle()
        return text_in(provider.chat_calls[-1])

    return say


@pytest.fixture
def play_past_a_fold(tavern, provider, say):
    def play(server):
        while "<story_so_far>" not in (sent := say(server)):
            assert len(tavern.texts) < 40
        texts = tavern.texts
        assert texts[-1].startswith(f"Reply {len(provider.chat_calls)} is")
        assert texts[3] not in sent and all(text in sent for text in [texts[1], *texts[-4:-1]])

    return play


@pytest.fixture
def llama(tmp_path):
    """The URL of a real llama-server, with one slot and a context of 2,048 tokens."""
    program, model, port = path_from("LLAMA_SERVER", "llama-server"), path_from("LLAMA_MODEL"), free_port()
    options = ["--host", "127.0.0.1", "--port", port, "--ctx-size", 2048, "--parallel", 1]
    # A tiny model can ramble until its context is full, so each answer ends with its first paragraph.
    command = [program, "--model", model, *options, "--reverse-prompt", "\n\n", "--threads", 1, "--seed", 1]
    with serving(command, f"http://127.0.0.1:{port}/health", tmp_path / "llama.log"):
        yield f"http://127.0.0.1:{port}"
