"""The check that a client's messages have a shape that we can hash, count and store."""

from typing import Any, cast

import orjson

from storysofar.errors import BadInput, TooLarge
from storysofar.memory.message import Json

MAX_MESSAGES = 100_000


def check_count(count: int) -> None:
    if not count:
        raise BadInput("messages must be a list with at least one message.", "invalid_messages")
    if count > MAX_MESSAGES:
        raise TooLarge(f"There are {count:,} messages; send at most {MAX_MESSAGES:,}.", "too_many_messages")


def check_message(index: int, fields: Any) -> Json:
    """Unknown fields and roles pass: they are the provider's to judge."""
    if fault := fault_in(fields):
        raise BadInput(f"messages[{index}]: {fault}.", "invalid_messages")
    return cast(Json, fields)


def fault_in(fields: Any) -> str | None:
    """What is wrong with one message, in words that quote none of it."""
    if not isinstance(fields, dict):
        return "a message must be an object with a role and content"
    role, content = fields.get("role"), fields.get("content")
    if not (isinstance(role, str) and role):
        return 'role must be a non-empty string, such as "user"'
    if not (isinstance(content, str) or content is None or _are_objects(content)):
        return "content must be a string, null or a list of objects"
    if fault := _fault_in_extras(fields):
        return fault
    try:
        orjson.dumps(fields)
    except orjson.JSONEncodeError:
        return "it is nested too deeply, or holds broken Unicode or a number over 64 bits"
    return None


def _fault_in_extras(fields: Json) -> str | None:
    for key in ("name", "tool_call_id"):
        if (value := fields.get(key)) is not None and not isinstance(value, str):
            return f"{key} must be a string or null"
    if (calls := fields.get("tool_calls")) is None:
        return None
    if not _are_objects(calls):
        return "tool_calls must be a list of objects"
    for index, call in enumerate(calls):
        if (function := call.get("function")) is not None and not isinstance(function, dict):
            return f"tool_calls[{index}].function must be an object"
    return None


def _are_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
