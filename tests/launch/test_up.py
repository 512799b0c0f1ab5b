"""Starting costs seconds, so each test here follows one run through several things."""

import ast
import os
import select
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import requests

from storysofar.demo.provider import StandInError
from tests.launch.turns import LONG, fold, versions
from tests.servers import STORYSOFAR, free_port, is_running, wait_until

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")


def child(product, module):
    return next((each for each in product.family()[1:] if is_running(each) and module in each.cmdline()), None)


def refusal(command):
    assert command.process.wait(60) == 1
    [line] = command.output.splitlines()
    return line


@posix_only
def test_folds_are_tasks_in_flower_and_ctrl_c_leaves_nothing_behind(up, provider, tmp_path):
    (tmp_path / "web").mkdir()
    for neighbour in ("worker.py", "web/__init__.py", "migrations.py"):
        (tmp_path / neighbour).write_text("open('imported', 'w')")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        product = up("--flower-port", taken.getsockname()[1], PYTHONPATH=".")
    flower = product.flower
    wait_until(flower.workers)

    dialog = fold(product.url)
    [task] = wait_until(lambda: [task for task in flower.tasks("SUCCESS") if task["result"] != "None"])
    result = ast.literal_eval(task["result"])
    assert (result["dialog"], result["version"]) == (dialog, 1)
    assert result["tokens_after"] < result["tokens_before"]
    assert versions(product.url, dialog)[0]["task_id"] == task["uuid"]
    assert product.output.count(dialog) >= 3
    assert not any(word in product.output for word in ("WARNING", "ERROR", "celery", "gunicorn"))

    def overloaded(body):
        raise StandInError(503, "Server overloaded")

    provider.summarise = overloaded
    fold(product.url)
    assert "FoldFailed" in wait_until(lambda: flower.tasks("FAILURE"))[0]["exception"]
    shown = str(flower.tasks()) + product.output
    assert provider.key not in shown
    assert LONG[:20] not in shown

    assert requests.get(f"{flower.url}/api/tasks", timeout=60).status_code == 401
    order = requests.post(f"{flower.url}/api/task/revoke/{task['uuid']}", auth=flower.login, timeout=60)
    assert order.status_code == 403

    family = product.family()
    product.process.send_signal(signal.SIGINT)
    assert product.process.wait(60) == 0
    assert not any(map(is_running, family))
    assert "Traceback" not in product.output
    assert not (tmp_path / "imported").exists()


@pytest.mark.slow
def test_dead_children_come_back_and_all_die_with_a_killed_supervisor(up, launch):
    product = up()
    assert "already running" in refusal(launch("up", "--port", free_port()))

    for module in ("web", "worker", "storysofar.launch.monitor"):
        child(product, module).kill()
    wait_until(lambda: product.output.count("Starting it again") >= 3)
    wait_until(lambda: product.call("GET", "/healthz").ok, ignoring=[requests.ConnectionError])
    wait_until(product.flower.workers, ignoring=[requests.ConnectionError])
    dialog = fold(product.url)
    product.settle()
    assert versions(product.url, dialog)
    assert wait_until(product.flower.tasks)

    family = product.family()
    product.process.kill()
    assert wait_until(lambda: not any(map(is_running, family)))


def test_as_on_windows_with_waitress_and_a_gbk_console(up, provider):
    product = up("--server", "waitress", PYTHONIOENCODING="gbk", DEEPSEEK_API_KEY=None, DEEPSEEK_MODEL="deepseek-chat")
    assert "尚未设置密钥" in product.output
    assert "DEEPSEEK_MODEL=deepseek-flash" in product.output

    (product.home / "settings.env").write_text(f"DEEPSEEK_API_KEY={provider.key}")
    wait_until(lambda: product.chat("你好 🌊", dialog_id="海港🌊"), ignoring=[AssertionError])
    product.wait_for("海港?")

    provider.chunk_pause = 0.05
    provider.reply = lambda body: "A reply without end. " * 5000
    body = {"model": "deepseek-flash", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    with product.call("POST", "/v1/chat/completions", json=body, stream=True) as stream:
        assert stream.headers["Server"] == "waitress"
        assert stream.raw.read1().startswith(b"data: ")
    assert wait_until(lambda: provider.hung_up) == 1

    too_large = product.call("POST", "/chat", data=b" " * 33 * 2**20, headers={"Content-Type": "application/json"})
    assert too_large.status_code == 413
    assert too_large.json()["error"]["message"]


def test_a_taken_port_is_one_line(launch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in refusal(launch("up", "--port", port))


@pytest.mark.parametrize("name", ["STORYSOFAR_BUDGET_TOKENS", "REDIS_URL"])
def test_a_bad_setting_is_one_line_that_does_not_quote_it(launch, name):
    line = refusal(launch("up", **{name: "redis://:hunter2/@127.0.0.1"}))
    assert name in line
    assert "hunter2" not in line


def test_it_does_not_listen_beyond_loopback_without_a_key(launch):
    assert "STORYSOFAR_ACCESS_KEY" in refusal(launch("up", "--host", "0.0.0.0", "--port", free_port()))


def test_only_migrate_adds_tables_to_another_programs_database(launch, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
    assert "storysofar migrate" in refusal(launch("up", "--port", free_port(), DATABASE_URL="sqlite:///shop.db"))
    assert launch("migrate", DATABASE_URL="sqlite:///shop.db").process.wait(60) == 0


def test_flower_does_not_run_without_a_password(launch):
    assert "STORYSOFAR_FLOWER_PASSWORD" in refusal(launch("flower", "--port", free_port()))


def test_the_terminal_chat_says_when_no_server_answers(launch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert "storysofar up" in refusal(launch("chat", "--url", f"http://127.0.0.1:{silent.getsockname()[1]}"))


@posix_only
def test_on_a_terminal_it_asks_for_the_key_and_saves_it_unseen(tmp_path):
    ours, theirs = os.openpty()
    environment = {**os.environ, "STORYSOFAR_HOME": str(tmp_path)}
    command = [*STORYSOFAR, "up", "--port", str(free_port())]
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text.encode() in screen

    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen(command, env=environment, **terminal) as process:
        try:
            wait_until(lambda: shows("DEEPSEEK_API_KEY: "))
            os.write(ours, b"sk-typed-in\n")
            wait_until(lambda: shows("已保存"))
        finally:
            process.terminate()
    os.close(ours)
    os.close(theirs)
    assert "sk-typed-in" in (tmp_path / "settings.env").read_text()
    assert b"sk-typed-in" not in screen


@pytest.mark.parametrize(
    ("module", "needed"),
    [("storysofar.cli", set()), ("storysofar.launch.up", {"pydantic"}), ("web.__main__", {"pydantic"})],
)
def test_help_the_supervisor_and_gunicorns_master_load_no_heavy_library_that_they_do_not_use(module, needed):
    probe = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    heavy = {"celery", "flask", "numpy", "pydantic", "requests", "rich", "sqlalchemy", "tiktoken"}
    assert heavy & set(loaded) == needed
