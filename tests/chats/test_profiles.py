import pytest

from storysofar.chats.profiles import load_profile, profile_names
from storysofar.config.settings import Settings
from storysofar.errors import BadInput
from storysofar.memory.fold.profile import Wording, language_of
from storysofar.memory.tokens import count_tokens
from tests.product import prose, said, text_in

BUILT_IN = ["coding", "general", "roleplay", "support"]


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path)


def save(settings, name, data):
    path = settings.home / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)


@pytest.mark.parametrize(("language", "length"), [("en", "560 words"), ("zh", "1040字")])
@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_requests_are_short_and_complete(settings, name, language, length):
    profile = load_profile(settings, name)
    wordings = profile.first_chapter, profile.chapter, profile.volume
    first, later, volume = (profile.request(wording, language, 800) for wording in wordings)
    for request in (first, later, volume):
        assert count_tokens(request) < 350
        assert language_of(request) == language
        assert all(part in request for part in ("<recap>", "</recap>", length, getattr(profile.keep, language)))
    assert ["<story_so_far>" in request for request in (first, later, volume)] == [False, True, True]
    assert ["<facts>" in request for request in (first, later, volume)] == [True, True, False]
    assert "<chat_log>" in profile.filled(profile.summariser, language)


def test_a_profile_saved_by_notepad_is_found_in_any_case(settings):
    save(settings, "profiles/Legal.TXT", "\ufeffKeep {{char}}'s\r\nclauses {0}.\r\n")
    save(settings, "profiles/._Legal.txt", b"\x00\xff")
    assert profile_names(settings) == sorted([*BUILT_IN, "legal"])
    profile = load_profile(settings, "LEGAL")
    assert "Keep {{char}}'s\nclauses {0}. " in profile.request(profile.volume, "en", 100)


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        (["general"], "general", Wording("general", "general")),
        (["mine", "mine.ZH"], "mine", Wording("mine", "mine.ZH")),
        (["武侠.zh"], "武侠", Wording("武侠.zh", "武侠.zh")),
    ],
)
def test_one_file_serves_both_languages_unless_there_are_two(settings, files, name, expected):
    for file in files:
        save(settings, f"profiles/{file}.txt", file)
    assert load_profile(settings, name).keep == expected


def test_a_chinese_file_leaves_the_built_in_english(settings):
    english = load_profile(settings, "coding").keep.en
    save(settings, "profiles/coding.zh.txt", "保留代码")
    assert load_profile(settings, "coding").keep == Wording(english, "保留代码")


def test_a_prompt_can_be_replaced(settings):
    save(settings, "prompts/chapter.txt", "{length} words in <recap>. {keep}")
    save(settings, "profiles/general.txt", "Keep all.")
    profile = load_profile(settings, "general")
    assert profile.request(profile.chapter, "en", 100) == "70 words in <recap>. Keep all."


@pytest.mark.parametrize("name", ["", "poetry", "../notes", "general.zh", "*", "a\0"])
def test_an_unknown_name_gets_the_choices_and_is_never_a_path(settings, name):
    save(settings, "profiles/general.txt", "Keep all.")
    save(settings, "notes.txt", "private")
    with pytest.raises(BadInput, match="coding, general, roleplay, support"):
        load_profile(settings, name)


@pytest.mark.parametrize(
    ("file", "data", "cause"),
    [
        ("profiles/general.txt", "保留".encode("gbk"), "is not UTF-8"),
        ("profiles/general.txt", "\r\n", "is empty"),
        ("prompts/volume.zh.txt", "合并", "must ask for the answer inside <recap>"),
    ],
)
def test_an_unusable_file_is_named(settings, file, data, cause):
    save(settings, file, data)
    with pytest.raises(BadInput, match=f"{file} {cause}"):
        load_profile(settings, "general")


CARD, GREETING = said("system", "You are Ines, who keeps the ferry."), said("assistant", "*She waves you aboard.*")
CALL = {"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
STEP = [said("assistant", None, tool_calls=[CALL]), said("tool", "ok", tool_call_id="1"), said("assistant", "Read.")]


@pytest.mark.parametrize(
    ("start", "chosen", "kept"),
    [
        ([CARD, GREETING], None, "secrets and who knows"),
        ([CARD, said("user", "Mend the parser."), *STEP], None, "exact paths"),
        ([CARD], None, "preferences"),
        ([CARD, GREETING], "support", "ticket ids"),
    ],
)
def test_a_chat_picks_its_own_profile_unless_one_is_set(product, start, chosen, kept):
    app, messages = product(budget_tokens=800, profile=chosen), list(start)
    for turn in range(20):
        messages.append(said("user", prose(f"turn {turn}", 150)))
        messages.append(app.proxy(messages).json["choices"][0]["message"])
        app.settle()
        if app.provider.summary_calls:
            break
    assert kept in text_in(app.provider.summary_calls[0])
