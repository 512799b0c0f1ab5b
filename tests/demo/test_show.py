import re
import signal
import subprocess

import pytest

from storysofar.demo.innkeeper import ALLUSION, CARD, FORGOTTEN, TURNS, Innkeeper
from tests.launch.test_up import posix_only
from tests.launch.turns import versions
from tests.product import said
from tests.servers import STORYSOFAR, wait_until


@pytest.mark.parametrize(("recall_tokens", "remembers"), [(300, True), (0, False)])
def test_only_recall_lets_the_demos_model_understand_the_allusion(product, provider, recall_tokens, remembers):
    innkeeper, messages = Innkeeper(), [said("system", CARD)]
    provider.reply, provider.summarise = innkeeper.reply, innkeeper.summarise
    app = product(budget_tokens=1200, recall_tokens=recall_tokens, rate_limit=0)
    for turn in (*TURNS, ALLUSION):
        assert not app.settle()
        messages.append(said("user", turn.said))
        messages.append(app.proxy(messages, {"X-Storysofar-Dialog": "demo"}).json["choices"][0]["message"])
    assert (messages[-1]["content"] != FORGOTTEN) == remembers
    assert "Davy: Wren's son" in app.sent
    assert "(Simulated)" not in app.sent
    assert "pawned his fiddle" in app.call("GET", "/story/facts/demo").text


@posix_only
@pytest.mark.slow
def test_the_demo_saves_recalls_and_remembers_and_touches_nothing_of_the_users(up, provider, tmp_path):
    (tmp_path / ".env").write_text("STORYSOFAR_ACCESS_KEY=mine\n")
    (tmp_path / "temporary").mkdir()
    demo = up("--demo", DATABASE_URL="sqlite:///mine.db", summary_api_base=provider.url, TMPDIR=tmp_path / "temporary")
    demo.wait_for("Still serving")
    assert len(versions(demo.url, "demo")) >= 2
    assert wait_until(lambda: len(demo.flower.tasks("SUCCESS")) >= 2)
    assert "[simulated]" in demo.output
    assert re.search(r"a saving of [1-9]\d%", demo.output)
    assert re.search(r"Recalled .*fiddle(.|\n)*second chat(.|\n)*Recalled .*jam jar", demo.output)
    assert "do not remember" not in demo.output

    typed = "Who is Pip?\n/summary\n"
    chat = [*STORYSOFAR, "chat", "--url", demo.url, "--dialog", "demo-2"]
    shown = subprocess.run(chat, input=typed, capture_output=True, text=True, check=True).stdout
    assert all(words in shown for words in ("(Simulated reply)", "tokens saved", "Nothing has been folded"))

    demo.process.send_signal(signal.SIGINT)
    assert demo.process.wait(60) == 0
    assert not provider.calls
    assert not (tmp_path / "mine.db").exists()
    assert not demo.home.exists()
    assert not list((tmp_path / "temporary").iterdir())
