import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from storysofar.access.keys import add_key
from storysofar.cli import main
from storysofar.demo.provider import StandInError
from storysofar.store.notices import PULSE, post_notice
from tests.files.test_importing import story

EXPORTS = Path(__file__).parents[1] / "data" / "sillytavern"


@pytest.fixture
def app(product):
    return product(budget_tokens=1600)


@pytest.fixture
def command(app, tmp_path, monkeypatch):
    """Runs the command on the product's store, in a folder with a long chat.json."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("storysofar.broker.publishing.Broker.announce", lambda broker, id: None)
    Path("chat.json").write_text(json.dumps(story(61)))
    environment = {
        "STORYSOFAR_HOME": str(app.settings.home),
        "STORYSOFAR_BUDGET_TOKENS": "1600",
        "DEEPSEEK_API_BASE": app.provider.url,
        "DEEPSEEK_API_KEY": app.provider.key,
    }
    return lambda *arguments, answer=None: CliRunner().invoke(main, arguments, answer, environment, False)


def last_row(result):
    return result.stdout.splitlines()[-1].split()


def test_the_likely_cost_comes_first_and_a_no_stores_and_spends_nothing(command, provider):
    result = command("import", "chat.json", answer="n\n")
    assert result.exit_code == 1
    assert result.output.index("Likely cost: 0.00") < result.output.index("Write the recaps?")
    assert (provider.calls, command("export").output) == ([], "There are no chats yet.\n")


def test_with_no_server_the_command_writes_the_recaps_itself_and_only_once(command, provider):
    result = command("import", "chat.json", answer="y\n")
    assert result.exit_code == 0
    assert last_row(result)[1:] == ["61", "56", "new", "chat"]
    assert "3/3" in result.stderr
    assert last_row(command("import", "chat.json"))[1:] == ["61", "56", "known", "chat"]
    assert len(provider.summary_calls) == 3


def test_the_command_takes_over_from_a_worker_that_has_stopped(command, app, monkeypatch):
    monkeypatch.setattr("storysofar.folds.runner.WORKER_SECONDS", 0.2)
    with app.service.database.write() as connection:
        post_notice(connection, PULSE, "alive", 600)
    assert last_row(command("import", "--yes", "chat.json"))[2] == "56"


@pytest.mark.slow
def test_a_running_worker_writes_the_recaps_as_tasks(up, launch, tmp_path):
    server = up(budget_tokens=1600)
    (tmp_path / "chat.json").write_text(json.dumps(story(61)))
    importing = launch("import", "--yes", "--dialog", "mine", "chat.json", budget_tokens=1600)
    assert importing.process.wait() == 0
    assert server.call("GET", "/dialog/mine/summaries").json()["versions"][0]["task_id"]
    assert server.chat("And then?", "mine")["used_summary"]


def test_a_refused_key_ends_the_wait_and_keeps_the_chat(command, provider):
    def refuse(body):
        raise StandInError(402, "Insufficient Balance")

    provider.summarise = refuse
    result = command("import", "--yes", "chat.json")
    assert result.exit_code == 1
    assert "The chats are stored, but some recaps are missing" in result.output
    assert last_row(command("export"))[-2:] == ["61", "chat"]


def test_one_broken_file_stops_the_whole_import_and_names_its_line(command):
    Path("broken.jsonl").write_text('{"role": "user", "content": "a"}\n{"role": \n')
    result = command("import", "--yes", "chat.json", "broken.jsonl")
    assert result.exit_code == 1
    assert "broken.jsonl, line 2" in result.output
    assert command("export").output == "There are no chats yet.\n"


def test_a_folder_is_imported_with_a_note_of_its_empty_chats_and_with_the_chosen_profile(command, app):
    Path("opened.jsonl").write_text('{"user_name": "Wren", "chat_metadata": {}}')
    Path("rules.json").write_text('[{"role": "system", "content": "Be brief."}]')
    assert "no such profile" in command("import", "--profile", "poetry", "chat.json").output
    assert "There is no chat to import" in command("import", "opened.jsonl").output
    result = command("import", "--yes", "--profile", "Roleplay", ".")
    assert "Skipped empty chats (空聊天): opened, rules." in result.stderr
    assert app.service.chats.cache.by_id("owner", last_row(result)[0]).profile == "roleplay"


def test_a_title_is_shown_as_text_and_whole(command):
    title = "[red]:smile:\x1b[2J" + "灯" * 100
    Path("short.json").write_text(json.dumps({"title": title, "messages": story(2)}))
    assert command("import", "short.json").stdout.endswith(title.replace("\x1b", " ") + "\n")


def test_a_dialog_id_takes_one_chat(command):
    result = command("import", "--dialog", "a", "chat.json", str(EXPORTS / "export-solo.jsonl"))
    assert (result.exit_code, "--dialog takes one chat" in result.output) == (2, True)


def test_the_command_and_the_endpoint_export_the_same_file(command, app):
    command("import", "--yes", "--dialog", "我的", "chat.json")
    assert command("export", "我的", "-o", "out.json").exit_code == 0
    assert Path("out.json").read_bytes() == command("export", "我的").stdout_bytes
    exported = app.dialog("GET", "我的", "/export")
    assert exported == json.loads(Path("out.json").read_bytes())
    assert (exported["messages"], bool(exported["recaps"])) == (story(61), True)
    assert app.call("GET", "/dialog/other/export").status_code == 404


def test_a_store_that_fails_on_the_way_is_named_in_one_line(command, app):
    with app.service.database.write() as connection:
        connection.exec_driver_sql(
            "CREATE TRIGGER full BEFORE INSERT ON storysofar_dialogs BEGIN SELECT RAISE(FAIL, 'no room'); END"
        )
    result = command("import", "--yes", "chat.json")
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: Cannot use the database") and result.stderr.endswith("no room\n")


def test_a_failed_export_leaves_the_file_as_it_was(command):
    before = Path("chat.json").read_bytes()
    assert "no dialog 'absent'" in command("export", "absent", "-o", "chat.json").output
    assert Path("chat.json").read_bytes() == before


def test_chats_can_be_imported_for_a_key_that_exists(command, app):
    assert "No key is named guest" in command("import", "--yes", "--key-name", "guest", "chat.json").output
    key = add_key(app.service.database, "guest")
    command("import", "--yes", "--key-name", "guest", "--dialog", "a", "chat.json")
    assert app.ok("GET", "/dialog/a/summary", headers={"Authorization": f"Bearer {key}"})["cached_summary"]
    assert command("export").output == "There are no chats yet.\n"
