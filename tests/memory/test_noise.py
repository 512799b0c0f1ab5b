import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.memory.markup import blanked, without_noise

BLOB = bytes(range(228))


@pytest.mark.parametrize(
    "noise",
    [
        "<think>a\nb</think>",
        "<Thinking mode='x'>a<think>b</think>c</THINKING >",
        '<style type="text/css">p > a {}</style>',
        "<script>if (a < b) go()</script>",
        "data:image/png;base64,iVBORw0KGgo=",
        base64.b64encode(BLOB).decode(),
        base64.encodebytes(BLOB).decode().strip(),
    ],
)
def test_noise_goes_and_the_words_around_it_stay(noise):
    assert without_noise(f"前({noise})中({noise})后") == "前()中()后"


@pytest.mark.parametrize(
    "text",
    ["Use a <script> tag.", "<thinker>a</thinker>", "<!-- She left. -->", "A" * 300, "0f" * 128, "<think/>a</think>"],
)
def test_what_only_looks_like_noise_stays(text):
    assert without_noise(text) == text


def test_an_unclosed_tag_does_not_shield_later_noise():
    assert without_noise("<style> a<think>b</think>") == "<style> a"


@pytest.mark.parametrize("unit", ["<think>", "<style ", "data:", "a"])
def test_a_long_run_of_openings_comes_back_whole(unit):
    assert without_noise(unit * 50_000) == (unit * 50_000).strip()


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(exclude_characters="<"), max_size=80), st.text(max_size=7))
def test_a_reasoning_block_never_takes_the_reply_with_it(reply, thought):
    assert without_noise(f"<think>{thought}</think>{reply}") == reply.strip()


@pytest.mark.parametrize(
    "text", ["a plan</think>\nThe reply.", "<思考>先想想</思考>The reply.", "<cot>a</cot>The reply."]
)
def test_reasoning_goes_under_other_names_and_when_a_prefill_opened_it(text):
    assert without_noise(text) == "The reply."


def test_blanking_keeps_the_offsets_of_all_else():
    assert blanked("a<cot>b</cot>c") == "a" + "\n" * 12 + "c"


def test_a_key_or_a_signature_that_somebody_pasted_stays():
    text = f"The signature is {base64.b64encode(BLOB[:96]).decode()}."
    assert without_noise(text) == text
