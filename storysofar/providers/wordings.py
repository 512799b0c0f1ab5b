"""How providers word the errors that we act on."""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Naming a context is not enough: "Unrecognized request argument: context_length" is no overflow.
OVERFLOW = _any_of(
    r"max(imum)? (context|prompt) (length|size)",  # OpenAI, DeepSeek, OpenRouter, vLLM, Mistral, xAI
    r"context[_ ](length|window|size)[_ ](has been )?exceed",  # OpenAI's code, MiniMax, llama.cpp
    r"(exceeds?|(greater|longer) than) (the )?(available |model.{1,2}s )?context",  # Anthropic, llama.cpp, Together
    r"when context (the )?overflows",  # LM Studio
    r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
    r"range of input length",  # DashScope
    r"exceeds the maximum allowed input length",  # OpenRouter
    r"exceeded model token limit",  # Kimi
    r"(input|prompt) token count.{0,30} exceeds",  # Gemini
    r"prompt exceeds max length|prompt ?超长",  # Zhipu
    r"reduce the length of the messages",  # Groq
    r"exceeded max_(seq_len|prompt_tokens|total_tokens)",  # SiliconFlow
)
OVERFLOW_FIGURES = {
    # What the model takes, with the reply and without it.
    "context": _any_of(
        r"context length (?:is |of (?:only )?|\()(\d{1,9})",
        r"n_ctx\W+(\d{1,9})",
        r"context limit: \d+ \+ \d+ > (\d{1,9})",
        r"model token limit: (\d{1,9})",
        r"limit of (\d{1,9}) tokens",
        r"(\d{1,9}) maximum",
    ),
    "input": _any_of(
        r"should be \[1, (\d{1,9})\]",
        r"(?:allowed input length of|maximum prompt length is) (\d{1,9})",
        r"tokens allowed \((\d{1,9})\)",
    ),
    # What it was asked for: the prompt, the room for the reply, and the two together.
    "prompt": _any_of(
        r"(?:resulted in|too long:|input length|contains|context limit:|request has) (\d{1,9})",
        r"n_prompt_tokens\W+(\d{1,9})",
        r"(?:input|token count) \((\d{1,9})",
    ),
    "reply": _any_of(r"\+ (\d{1,9}) >"),
    "total": _any_of(r"requested:? (?:about )?(\d{1,9})"),
}

# These must open the error's code, type or message, for an error may quote what a client sent.
NO_BALANCE = _any_of(
    r"insufficient_(user_)?quota$",  # OpenAI with 429, new-api resellers with 403
    r"(pre_consume_token_quota_failed|token_quota_exhausted|billing_hard_limit_reached|billing_error)$",
    r"exceeded_current_quota_error$",  # Kimi
    r"arrearage$",  # DashScope, with 400
    r"1113$",  # Zhipu, with 429
    r"your credit balance is too low",  # Anthropic, with 400
    r"sorry, your account balance is insufficient",  # SiliconFlow, with 403
    r"insufficient (account )?balance",
    r"(您的)?(账户|用户)?(余额不足|额度不足|已欠费)",
)
KEY_REFUSED = _any_of(
    r"(invalid_api_key|authentication_error)$",
    r"api key (not valid|expired)|please pass a valid api key",  # Gemini, with 400
    r"incorrect api key",  # xAI, with 400
)

# Why a summary call is refused, where the chat's own calls are not.
BAD_LIMIT = _any_of(r"max_?(completion_|output_?|new_)?tokens")
OTHER_LIMIT_NAME = _any_of(r"use \W?max_completion_tokens")
NEEDS_STREAM = _any_of(r"non-streaming", r"only supports? stream", r"stream must be (set to )?true")
ABOUT_REASONING = _any_of(r"thinking|reasoning")

# A 429 that counts calls or tokens over time. Ending another call would not help.
RATE_OVER_TIME = _any_of(r"(per|each|every)[- _](min|hour|day)|\b[rt]p[md]\b|quota", r"分钟")
CALLS_AT_ONCE = _any_of(r"concurren|simultaneous|parallel|at a time|并发")

# The finish reasons of a whole answer. Together says `eos`, and gateways let other protocols' words through.
ENDINGS = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "STOP")
