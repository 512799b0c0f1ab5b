"""The real Claude Code and Codex past a fold. Each has an empty home, a made-up key and no network but loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.coding_agents import DEFERRED_TOOL, STEPS, TASKS, notes
from tests.e2e.programs import path_from
from tests.product import text_in

pytestmark = pytest.mark.slow


def session_of(folder, name, program, kind, model=""):
    """Also checks what holds for every agent."""
    isolated = [path_from("UNSHARE", "unshare"), "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    player = [sys.executable, "-m", "tests.e2e.coding_agents", name, program, kind, model, folder]
    subprocess.run([*isolated, *player], check=True, cwd=Path(__file__).parents[2])
    session = json.loads((folder / "session.json").read_text())
    for status, output, errors in session["runs"]:
        assert status == 0 and "I have read the notes" in output and "Reconnecting" not in errors, output + errors
    steps, recaps = session["chat_calls"], session["summary_calls"]
    assert len(session["calls"]) == len(steps) + len(recaps), "the provider refused a call"
    assert (len(steps), len(session["dialogs"])) == (len(TASKS) * (STEPS + 1), 1)
    prompts = [text_in(body) for body in steps]
    folded = ["<story_so_far>" in prompt for prompt in prompts]
    assert folded == sorted(folded) and sum(folded) > len(steps) / 3
    assert all(TASKS[0] in prompt and TASKS[at // (STEPS + 1)] in prompt for at, prompt in enumerate(prompts))
    assert "Note 1.5 is" in prompts[2] and "Note 19.5 is" in prompts[-1]
    assert all(len(body["messages"]) > 2 for body in recaps), "a summary call did not start as the chat does"
    assert notes(1).splitlines()[-1] not in prompts[-1] and len(recaps) > 1
    return session


@pytest.mark.parametrize(("kind", "model"), [("anthropic", ""), ("deepseek", "deepseek-flash")])
def test_claude_code(tmp_path, kind, model):
    session = session_of(tmp_path, "claude", path_from("CLAUDE_CODE"), kind, model)
    last = [body for body in session["calls"] if TASKS[-1] in json.dumps(body["messages"])][-1]
    assert last["messages"][1]["role"] == "system"
    with_thinking = [body for body in session["calls"] if '"signature"' in json.dumps(body["messages"][-3:])]
    assert len(with_thinking) > len(session["calls"]) / 2
    assert "tool_reference" not in json.dumps(last["messages"])
    assert [tool.get("defer_loading") for tool in last["tools"] if tool["name"] == DEFERRED_TOOL] == [None]


@pytest.mark.parametrize(("kind", "model"), [("openai", ""), ("deepseek", "deepseek-flash")])
def test_codex(tmp_path, kind, model):
    calls = session_of(tmp_path, "codex", path_from("CODEX"), kind, model)["calls"]
    assert model or all(body["input"][0] == calls[0]["input"][0] and body["input"][0]["tools"] for body in calls)
