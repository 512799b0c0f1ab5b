"""Plays a session of a real coding agent through `storysofar up`, and saves what the simulated provider saw.

test_coding_agents.py runs this in a network namespace that has only a loopback interface.
"""

import itertools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.product import prose
from tests.servers import Up
from tests.stand_in import FullStandIn

TASKS = ("Read the notes, and never touch keep_me.cfg.", "Now read the rest.", "Read on to the end.")
STEPS = 6  # for each task
KEY = "made-up-access-key"
DEFERRED_TOOL = "NotebookEdit"


def notes(step):
    return "\n".join(prose(f"Note {step}.{line} is", 30) for line in range(12))


def function(name, **arguments):
    return {"type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


class ClaudeCode:
    def __init__(self, program, url, model):
        self.program, self.options = program, ["--model", model] if model else []
        self.environment = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}

    def command(self, task, resumes):
        return [self.program, "--print", *self.options, *["--continue"] * resumes, task]

    def call(self, step, file):
        if step == 0:
            return function("ToolSearch", query=f"select:{DEFERRED_TOOL}", max_results=1)
        return function("Read", file_path=str(file))


class Codex:
    def __init__(self, program, url, model):
        self.program, self.model = program, model
        self.options = ["--config", f'openai_base_url="{url}/v1"', *(["--model", model] if model else [])]
        self.environment = {"CODEX_API_KEY": KEY}

    def command(self, task, resumes):
        return [self.program, *self.options, "exec", "--skip-git-repo-check", *["resume", "--last"] * resumes, task]

    def call(self, step, file):
        if self.model:
            return function("exec_command", cmd=f"cat {file.name}")
        # Its own models reach their tools through JavaScript.
        script = f'text((await tools.exec_command({{cmd: "cat {file.name}"}})).output)'
        return {"type": "custom", "custom": {"name": "exec", "input": script}}


def play(agent_class, program, kind, model, folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the agent must not be able to reach a network"
    home, work, turns = folder / "home", folder / "work", itertools.count()
    home.mkdir(), work.mkdir()
    with FullStandIn() as provider:
        settings = {
            "HOME": folder / "data",
            "ACCESS_KEY": KEY,
            "BUDGET_TOKENS": 4000,
            "PROVIDERS": json.dumps({"it": {"kind": kind, "base": provider.url, "key": provider.key}}),
        }
        server = Up([], folder, os.environ | {f"STORYSOFAR_{name}": str(value) for name, value in settings.items()})
        agent = agent_class(program, f"{server.url}/p/it", model)

        def reply(body):
            server.settle()  # so that folds come at the same steps in every run
            if (step := next(turns)) % (STEPS + 1) == STEPS:
                return {"content": f"I have read the notes up to number {step}.", "reasoning_content": "Done."}
            (file := work / f"notes{step}.txt").write_text(notes(step))
            return {"tool_calls": [{"id": f"call_{step}", **agent.call(step, file)}], "reasoning_content": "Next."}

        provider.reply = reply
        try:
            server.start()
            environment = {"HOME": str(home), "PATH": os.defpath, **agent.environment}
            options = {"cwd": work, "env": environment, "stdin": subprocess.DEVNULL, "capture_output": True}
            runs = [
                subprocess.run(agent.command(task, resumes=at > 0), text=True, timeout=300, **options)
                for at, task in enumerate(TASKS)
            ]
            server.settle()
            return {
                "runs": [[run.returncode, run.stdout, run.stderr] for run in runs],
                "dialogs": server.call("GET", "/dialogs").json()["dialogs"],
                "calls": [call.body for call in provider.calls],
                "chat_calls": provider.chat_calls,
                "summary_calls": provider.summary_calls,
                "log": server.output,
            }
        finally:
            server.kill()


if __name__ == "__main__":
    name, program, kind, model, folder = sys.argv[1:]
    session = play({"claude": ClaudeCode, "codex": Codex}[name], program, kind, model, Path(folder))
    Path(folder, "session.json").write_text(json.dumps(session))
