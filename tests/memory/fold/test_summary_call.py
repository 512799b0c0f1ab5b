import pytest

from storysofar.memory.fold.profile import Profile, Wording
from storysofar.memory.fold.summary_call import Junk, SummaryPrompts, read_answer
from storysofar.memory.message import Message
from storysofar.memory.plan.prompt import plan
from storysofar.memory.recap import Recap
from storysofar.memory.tokens import count_tokens
from storysofar.memory.transcript import Transcript
from tests.memory.fold.test_relevance import CHINESE, ENGLISH, IN_CHINESE, IN_ENGLISH
from tests.memory.sizes import sized

ASKING = Wording("{length} words", "{length} 字")
PROMPTS = SummaryPrompts(Profile("test", *[ASKING] * 5), longest=5000, head=[])


def chapter(messages):
    return PROMPTS.chapter(plan(Transcript.of(messages), ()), range(len(messages)))


def said(*texts):
    return [Message.said("user", text) for text in texts]


def asked(request):
    """The length that the model is asked for, and its unit."""
    length, unit = request.prompts[0].messages[-1].text.split()[-2:]
    return int(length), unit


def test_a_chapter_is_asked_to_be_about_a_tenth_of_its_source():
    assert 700 < chapter([sized(12_000)]).wanted_tokens < 1500


def test_a_short_span_still_gets_a_few_sentences_and_a_tiny_one_is_still_shortened():
    assert 60 < chapter([sized(400)]).wanted_tokens < 120
    assert 20 < chapter([sized(60)]).wanted_tokens < 40


def test_a_volume_keeps_more_than_a_chapter_does_but_under_half():
    parts = [Recap.chapter(str(number), IN_ENGLISH, b"") for number in range(12)]
    assert 0.25 < PROMPTS.volume(parts).wanted_tokens / (12 * count_tokens(IN_ENGLISH)) < 0.45


@pytest.mark.parametrize(("source", "recap", "units"), [(ENGLISH, IN_ENGLISH, str.split), (CHINESE, IN_CHINESE, list)])
def test_a_recap_of_the_length_that_we_ask_for_has_about_the_tokens_that_we_want(source, recap, units):
    request = chapter(said(*[source] * 20))
    tokens = asked(request)[0] * count_tokens(recap) / len(units(recap))
    assert 0.7 < tokens / request.wanted_tokens < 1.3


def test_even_the_least_span_is_asked_for_a_short_sentence():
    assert 6 < asked(chapter([sized(4)]))[0] < 15


def test_a_long_english_log_does_not_outweigh_the_chinese_talk_around_it():
    log = "Traceback: the build failed with an error in the file. " * 200
    assert asked(chapter(said(*CHINESE.strip().split("\n")[:3], log)))[1] == "字"


def test_an_english_header_on_each_message_does_not_hide_its_chinese():
    header = "[Location: the harbour inn | Time: late evening | Weather: heavy rain | Mood: tense | Present: Aheng]\n"
    assert asked(chapter(said(*[header + CHINESE] * 4)))[1] == "字"


@pytest.mark.parametrize(("instructions", "is_cached"), [(20, True), (50, False)])
def test_a_recap_is_written_apart_rather_than_depend_on_a_great_many_instructions(instructions, is_cached):
    turns = [(Message.said("user", f"Go {n}."), Message.said("system", f"Day {n}.")) for n in range(instructions)]
    assert chapter([message for turn in turns for message in turn]).prompts[0].aligned == is_cached


def test_a_failure_names_the_providers_reason_but_cannot_be_made_to_hold_a_chats_text():
    with pytest.raises(Junk, match="insufficient_system_resource"):
        read_answer("", "insufficient_system_resource")
    with pytest.raises(Junk) as refused:
        read_answer("", ENGLISH)
    assert len(str(refused.value)) < 100
