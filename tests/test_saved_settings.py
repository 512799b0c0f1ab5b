import os

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from storysofar.config.saved import read_file, rewriting
from storysofar.config.settings import Settings, SettingsError, load_settings


def test_another_process_takes_in_what_was_saved_and_tells_its_watchers(tmp_path):
    web, worker, seen = Settings(home=tmp_path), Settings(home=tmp_path), []
    worker.watch(lambda: seen.append(worker.budget_tokens))

    web.save(budget_tokens="4000", remember_hidden=True, api_key=" sk-new ")
    assert (web.budget_tokens, worker.budget_tokens) == (4000, 16000)
    worker.refresh()
    worker.refresh()
    assert (seen, worker.remember_hidden, worker.api_key.get_secret_value()) == ([4000], True, "sk-new")
    assert os.name == "nt" or web.key_file.stat().st_mode & 0o077 == 0

    worker.save(budget_tokens=None)
    assert (worker.budget_tokens, worker.remember_hidden) == (16000, True)


def test_the_environment_wins_and_keeps_its_key_and_its_cap_from_being_redirected(tmp_path, monkeypatch):
    Settings(home=tmp_path).save(budget_tokens=4000, api_base="http://127.0.0.1:1", currency="CNY", recall_tokens=0)
    for name, value in {
        "STORYSOFAR_BUDGET_TOKENS": "900",
        "DEEPSEEK_API_KEY": "k",
        "STORYSOFAR_DAILY_CAP": "2",
    }.items():
        monkeypatch.setenv(name, value)

    found = load_settings(home=tmp_path)
    assert (found.budget_tokens, found.currency, found.recall_tokens) == (900, "USD", 0)
    assert found.api_base == "https://api.deepseek.com"
    for field in ("budget_tokens", "api_base", "currency", "database_url"):
        with pytest.raises(SettingsError, match="fixed"):
            found.save(**{field: None})


@pytest.mark.parametrize(("field", "value"), [("budget_tokens", 5), ("api_key", "a b"), ("daily_cap", "nan")])
def test_one_bad_value_saves_nothing(tmp_path, field, value):
    with pytest.raises(SettingsError) as caught:
        Settings(home=tmp_path).save(recall_tokens=7, **{field: value})
    assert caught.value.field == field
    assert load_settings(home=tmp_path).recall_tokens == 1500


def test_a_file_spoilt_by_hand_is_reported_once_and_changes_nothing(tmp_path):
    found = Settings(home=tmp_path)
    found.save(budget_tokens=4000)
    found.key_file.write_text("STORYSOFAR_BUDGET_TOKENS=many")
    with pytest.raises(SettingsError, match="STORYSOFAR_BUDGET_TOKENS"):
        found.refresh()
    found.refresh()
    assert found.budget_tokens == 4000


@settings(max_examples=40, derandomize=True, deadline=None)
@example("a\\")
@given(st.text("a'\"\\\n#=${} 雪", min_size=1))
def test_any_text_comes_back_as_it_was_and_sets_nothing_else(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("saved") / "settings.env"
    with rewriting(path) as texts:
        texts.update(A=text, B="'")
    assert read_file(path) == {"A": text, "B": "'"}
