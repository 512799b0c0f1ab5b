"""Overflow errors as providers word them, for a model that takes 8,000 tokens."""

import json
import random

import pytest

from storysofar.config.settings import Settings
from storysofar.providers.refusals import Contexts

SIZE, REPLY = 8000, 500
# The prompt as the provider counts it is {0}, and with the reply {1}.
WITH_FIGURES = {
    "openai": "This model's maximum context length is 8000 tokens. However, your messages resulted in {0} tokens.",
    "deepseek": "This model's maximum context length is 8000 tokens. However, you requested {1} tokens ({0} in the "
    "messages, 500 in the completion).",
    "openrouter": "Input length {0} exceeds the maximum allowed input length of 7500 tokens.",
    "anthropic": "prompt is too long: {0} tokens > 8000 maximum",
    "anthropic with a limit": "input length and `max_tokens` exceed context limit: {0:,} + 500 > 8,000",
    "gemini": "The input token count ({0}) exceeds the maximum number of tokens allowed (7500).",
    "xai": "This model's maximum prompt length is 7500 but the request contains {0} tokens.",
    "kimi": "Invalid request: Your request exceeded model token limit: 8000 (requested: {1})",
    "mistral": "Prompt contains {0} tokens, too large for model with 8000 maximum context length",
    "together": "The input ({0} tokens) is longer than the model's context length (8000 tokens).",
    "vllm": "'max_tokens' is too large: 500. This model's maximum context length is 8000 tokens and your request has "
    "{0} input tokens",
}
VAGUE = {
    "dashscope": "Range of input length should be [1, 7500]",
    "zhipu": "Prompt exceeds max length",
    "lm studio": "The number of tokens to keep from the initial prompt is greater than the context length.",
    "minimax": "invalid params, context window exceeds limit",
    "groq": "Please reduce the length of the messages or completion.",
}


def error(message):
    return json.dumps({"error": {"message": message}}).encode()


@pytest.fixture(scope="module")
def settings():
    return Settings()


@pytest.mark.parametrize("wording", WITH_FIGURES.values(), ids=WITH_FIGURES)
def test_one_refusal_with_figures_teaches_a_size_that_fits_and_wastes_little(settings, wording):
    dice = random.Random(wording)
    for _ in range(30):
        contexts, counted, ratio = Contexts(settings), dice.randrange(8100, 40_000), dice.uniform(0.7, 2.5)
        assert contexts.learn("m", 400, error(wording.format(counted, counted + REPLY)), int(counted / ratio), REPLY, 1)
        assert 0.93 * SIZE < (contexts.size("m", 1) - REPLY) * ratio + REPLY <= SIZE


@pytest.mark.parametrize("wording", VAGUE.values(), ids=VAGUE)
def test_vague_refusals_get_there_in_a_few_steps(settings, wording):
    contexts, prompt = Contexts(settings), 12_000
    for _ in range(3):
        if 1.3 * prompt + REPLY > SIZE:
            assert contexts.learn("m", 400, error(wording), prompt, REPLY, 1)
            prompt = contexts.size("m", 1) - REPLY
    assert 0.7 * SIZE < 1.3 * prompt + REPLY <= SIZE


def test_a_lesson_holds_only_for_the_chat_and_the_model_that_learnt_it(settings):
    contexts = Contexts(settings)
    contexts.learn("m", 400, error(WITH_FIGURES["openai"].format(9000)), 9000, 0, 1)
    assert (bool(contexts.size("m", 1)), contexts.size("m", 2), contexts.size("n", 1)) == (True, None, None)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (
            400,
            "This model's maximum context length is 128000 tokens. However, your messages resulted in 190000 tokens.",
        ),
        (400, "Unrecognized request argument supplied: context_length"),
        (429, "Too many tokens: reduce the length of the messages."),
    ],
    ids=["a long file", "a field quoted back", "a rate limit"],
)
def test_what_the_history_did_not_cause_costs_the_chat_none_of_it(settings, status, message):
    contexts = Contexts(settings)
    contexts.learn("m", status, error(message), 5000, 0, 1)
    assert contexts.size("m", 1) is None


def test_a_reply_limit_as_large_as_the_context_is_not_taken_for_room(settings):
    contexts = Contexts(settings)
    body = {"message": "request exceeds the available context size", "n_prompt_tokens": 9000, "n_ctx": SIZE}
    contexts.learn("m", 400, json.dumps({"error": body}).encode(), 9000, 32_000, 1)
    assert 0.9 * SIZE < contexts.size("m", 1) <= SIZE
