import pytest

from tests.e2e.programs import path_from, serving
from tests.servers import free_port


@pytest.fixture
def llama(tmp_path):
    """The URL of a real llama-server, with one slot and a context of 2,048 tokens."""
    program, model, port = path_from("LLAMA_SERVER", "llama-server"), path_from("LLAMA_MODEL"), free_port()
    options = ["--host", "127.0.0.1", "--port", port, "--ctx-size", 2048, "--parallel", 1]
    # A tiny model can ramble until its context is full, so each answer ends with its first paragraph.
    command = [program, "--model", model, *options, "--reverse-prompt", "\n\n", "--threads", 1, "--seed", 1]
    with serving(command, f"http://127.0.0.1:{port}/health", tmp_path / "llama.log"):
        yield f"http://127.0.0.1:{port}"
