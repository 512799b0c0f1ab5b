"""The files in data/sillytavern are two exports from SillyTavern 1.19.0, and the last request before each."""

import json
from datetime import datetime
from pathlib import Path

import pytest

from storysofar.errors import BadInput
from tests.files.samples import read_chats

DATA = Path(__file__).parents[2] / "data" / "sillytavern"
HEADER = {"chat_metadata": {}, "user_name": "unused", "character_name": "unused"}
NARRATOR = {"name": "System", "mes": "Night falls.", "force_avatar": "s.png", "extra": {"type": "narrator"}}


def user(text, name="Tomas"):
    return {"name": name, "is_user": True, "mes": text, "force_avatar": "user.png"}


def reply(text, **fields):
    return {"name": "Maren", "is_user": False, "mes": text} | fields


def member(name, text):
    return reply(text, name=name, force_avatar="m.png", original_avatar="m.png", extra={"gen_id": 1})


def read(*lines):
    (chat,) = read_chats("\n".join(map(json.dumps, lines)).encode(), "chat.jsonl")
    return chat.messages


def texts(*lines):
    return [message["content"] for message in read(HEADER, *lines)]


@pytest.mark.parametrize("kind", ["solo", "group"])
def test_a_real_export_gives_the_history_that_sillytavern_really_sent(kind):
    (chat,) = read_chats((DATA / f"export-{kind}.jsonl").read_bytes(), "chat.jsonl")
    sent = json.loads((DATA / f"request-{kind}.json").read_bytes())
    # The export also holds the reply to that request.
    assert chat.messages[:-1] == [message for message in sent if message["role"] != "system"]


def test_joined_exports_stay_separate_chats():
    solo, group = [(DATA / f"export-{kind}.jsonl").read_bytes() for kind in ("solo", "group")]
    chats = read_chats(solo + b"\n" + group, "both.jsonl")
    assert [(chat.title, len(chat.messages)) for chat in chats] == [("both", 20), ("both (2)", 30)]


def test_hidden_and_empty_messages_are_not_sent():
    assert texts(reply("secret", is_system=True), user("a"), reply("")) == ["a"]


def test_hidden_messages_are_kept_apart_and_are_never_merged_into_shown_ones():
    comment = reply("A note to self.", is_system=True, extra={"type": "comment"})
    lines = [reply("a"), reply("b", is_system=True), reply("c", is_system=True), reply("d"), comment, user("e")]
    (chat,) = read_chats(json.dumps(lines).encode(), "chat.json", merged=True)
    assert [message["content"] for message in chat.messages] == ["a\n\nd", "e"]
    assert [(each.before, each.message["content"]) for each in chat.hidden] == [(1, "b\n\nc")]
    assert chat.source.left_out == {"notices and other parts": 1}


def test_chub_wraps_the_text_of_a_reply():
    assert texts(user("a"), reply({"message": "b"}, swipes=[{"message": "b"}])) == ["a", "b"]


def test_the_shown_text_wins_over_the_swipes():
    assert texts(reply("edited\r\ntext", swipes=["first", "second"], swipe_id=1)) == ["edited\ntext"]


def test_a_narrator_line_is_a_system_message_that_is_named_only_in_a_group():
    assert read(reply("a"), NARRATOR)[1] == {"role": "system", "content": "Night falls."}
    assert read(member("Pike", "a"), NARRATOR)[1] == {"role": "system", "content": "System: Night falls."}


def test_name_macros_are_filled_in_and_others_left():
    assert texts(reply("{{User}}, <BOT>, {{roll:1d6}}"), user("{{char}}", name=r"T\1")) == [
        r"T\1, Maren, {{roll:1d6}}",
        "Maren",
    ]


def test_an_old_header_names_a_user_who_has_not_spoken():
    assert read({"user_name": "Ilse"}, reply("Hi {{user}}"))[0]["content"] == "Hi Ilse"
    assert texts(reply("Hi {{user}}")) == ["Hi {{user}}"]


def test_a_guest_and_an_earlier_persona_are_named():
    guest = member("Pike", "b") | {"extra": {"gen_id": 1, "api": "manual"}}
    assert texts(reply("a"), guest, user("c", name="Ilse"), user("d")) == ["a", "Pike: b", "Ilse: c", "d"]


def test_a_tool_call_comes_with_its_result():
    call = {"id": "c1", "name": "roll", "parameters": "{}", "result": "4"}
    assert read(reply("<details>", is_system=True, extra={"tool_invocations": [call]})) == [
        {
            "role": "assistant",
            "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "roll", "arguments": "{}"}}],
        },
        {"role": "tool", "content": "4", "tool_call_id": "c1"},
    ]


@pytest.mark.parametrize("line", [{"name": "Maren"}, reply(5), [], reply("a", extra={"tool_invocations": [1]})])
def test_a_broken_message_names_its_line(line):
    with pytest.raises(BadInput, match=r"^chat\.jsonl, line 3: "):
        read(HEADER, user("a"), line)


@pytest.mark.parametrize(
    ("date", "seconds"),
    [
        ("2024-06-05T14:56:50.000Z", 1_717_599_410),
        ("2024-6-5 @14h 56m 50s 682ms", 1_717_599_410),
        ("2024-06-05@14h56m50s", 1_717_599_410),
        (1_717_599_410_000, 1_717_599_410),
        ("June 5, 2024 2:56pm", datetime(2024, 6, 5, 14, 56).timestamp()),
        ("9999-01-01T00:00:00Z", 0),
        ("some day", 0),
    ],
)
def test_every_form_of_date_that_sillytavern_has_written_is_read(date, seconds):
    (chat,) = read_chats(json.dumps(reply("a", send_date=date)).encode(), "chat.jsonl")
    assert chat.times == [seconds * 1e6]


def test_the_source_of_the_last_reply_says_whether_neighbours_are_merged():
    def lines(earlier, last):
        return reply("a", extra={"api": earlier}), reply("b", extra={"api": last}), NARRATOR, user("c")

    assert texts(*lines("custom", "deepseek")) == ["a\n\nb", "Night falls.\n\nc"]
    assert texts(*lines("deepseek", "manual")) == ["a\n\nb", "Night falls.\n\nc"]
    assert texts(*lines("deepseek", "custom")) == ["a", "b", "Night falls.", "c"]


def test_merging_can_be_asked_for_when_the_source_will_change():
    (chat,) = read_chats((DATA / "export-group.jsonl").read_bytes(), "chat.jsonl", merged=True)
    roles = [message["role"] for message in chat.messages]
    assert set(roles[::2]) == {"assistant"} and set(roles[1::2]) == {"user"}
