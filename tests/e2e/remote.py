"""What SillyTavern reaches without us: a chat model in four protocols, and a git host."""

import json
import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.product import prose

ROOT = Path(__file__).parents[2]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def read(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, data, content_type="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def _serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def reply(number):
    """It ends in a summary, as many presets ask."""
    return f"{prose(f'Reply{number}', 80)} <summary>Reply{number} in brief</summary>"


def _text(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


class _Model(_Handler):
    def do_GET(self):
        gemini = {"name": "models/gemini-2.5-pro", "supportedGenerationMethods": ["generateContent"]}
        self.answer(json.dumps({"data": [{"id": "deepseek-flash"}], "models": [gemini]}).encode())

    def do_POST(self):
        body, text = json.loads(self.read()), reply(len(self.server.prompts))
        if ":generateContent" in self.path:
            prompt = [(each["role"], _text(each["parts"])) for each in body["contents"]]
            answer = {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}]}
        elif "messages" not in body:
            prompt, answer = [("text", body["prompt"])], {"choices": [{"text": text}]}
        else:
            prompt = [(each["role"], _text(each["content"])) for each in body["messages"]]
            chat = {"choices": [{"message": {"role": "assistant", "content": text}}]}
            answer = {"content": [{"type": "text", "text": text}]} if self.path.endswith("/messages") else chat
        self.server.prompts.append(prompt)
        self.answer(json.dumps(answer).encode())


@contextmanager
def chat_model():
    """Its `prompts` are lists of (role, text)."""
    with _serving(_Model) as server:
        server.prompts = []
        yield server


class _Git(_Handler):
    """Git's smart HTTP protocol, which SillyTavern's shallow clone needs."""

    def upload_pack(self, *options, data=b""):
        command = ["git", "upload-pack", "--stateless-rpc", *options, self.server.repository]
        return subprocess.run(command, input=data, capture_output=True, check=False).stdout

    def do_GET(self):
        refs = b"001e# service=git-upload-pack\n0000" + self.upload_pack("--advertise-refs")
        self.answer(refs, "application/x-git-upload-pack-advertisement")

    def do_POST(self):
        self.answer(self.upload_pack(data=self.read()), "application/x-git-upload-pack-result")


@contextmanager
def repository_url(folder):
    """Serves a repository that has the extension as it is in this working tree."""
    shutil.copytree(ROOT / "extension", folder / "extension")
    shutil.copy(ROOT / "manifest.json", folder)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m test"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    with _serving(_Git) as server:
        server.repository = folder
        yield f"{server.url}/storysofar.git"
