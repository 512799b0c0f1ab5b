"""The stateful chat API."""

from collections.abc import Iterator

from flask import Response, request

from storysofar.errors import BadInput
from storysofar.memory.message import Json
from storysofar.stories.story import find_dialog
from storysofar.turns.chat import Answer, Events, Opened, answer_of, chat
from storysofar.turns.question import Question
from storysofar.wire.decoding import event
from web import chat_schemas as schemas
from web.addresses import reachable_id
from web.api.proxy import CACHE_HEADER, named_memory
from web.context import caller, event_stream, json_response, service, tenant
from web.errors import as_refusal
from web.guards import holds_a_stream
from web.openapi import Api

LONGEST_KEY = 255
HEADERS = {"Idempotency-Key": "A retry with the same key, within a day, gets the first answer and adds no turn."}

api = Api("chat", __name__)


@api.serves("POST", "/chat", answers={200: schemas.ChatAnswer}, headers=HEADERS | CACHE_HEADER, events=schemas.Delta)
@holds_a_stream
def chat_turn(body: schemas.ChatRequest) -> Response:
    """Send one message. The server holds the history.

    The turn is stored whole before the answer or a stream's last event, or else not at all.
    """
    reachable_id(body.dialog_id)
    given: Json = {"memory": named_memory()} | body.model_dump(exclude={"stream"}, exclude_none=True)
    opened, events = _ask(Question(**given), body.stream)
    if body.stream:
        response = event_stream(_as_stream(events))
        response.call_on_close(events.close)
    else:
        response = json_response(_as_json(answer_of(events)))
    return _with_left_out(response, opened)


@api.serves("POST", "/api/chat", answers={200: schemas.ApiChatAnswer}, headers=HEADERS)
@holds_a_stream
def api_chat_turn(body: schemas.ApiChatRequest) -> Response:
    """Send one message, and get the summary with the reply.

    It has the same dialogs as `/chat`.
    """
    id = reachable_id(body.user_id) if body.user_id else ""
    opened, events = _ask(Question(id, body.message, user=id or None))
    answer = answer_of(events)
    id = id or answer.dialog_id
    dialog = find_dialog(service().chats.cache, tenant(), id)
    meta = schemas.ApiChatMeta(history_length=answer.history_length)
    data = schemas.ApiChatData(user_id=id, reply=answer.reply, summary=(dialog and dialog.plan().text) or "", meta=meta)
    return _with_left_out(json_response(schemas.ApiChatAnswer(data=data)), opened)


def _ask(question: Question, stream: bool = False) -> tuple[Opened, Events]:
    key = request.headers.get("Idempotency-Key")
    if key and not (len(key) <= LONGEST_KEY and key.isprintable()):
        raise BadInput(f"An Idempotency-Key has at most {LONGEST_KEY} printable characters.", "bad_header")
    events = chat(service().chats, caller(), question, stream, key)
    opened = next(events)
    assert isinstance(opened, Opened)
    return opened, events


def _as_stream(events: Events) -> Iterator[bytes]:
    try:
        for piece in events:
            yield event(_as_json(piece) if isinstance(piece, Answer) else {"delta": piece})
    except Exception as error:
        yield event(as_refusal(error).as_json())


def _as_json(answer: Answer) -> Json:
    return {name: getattr(answer, name) for name in schemas.ChatAnswer.model_fields}


def _with_left_out(response: Response, opened: Opened) -> Response:
    response.headers.add("X-Storysofar-Left-Out", str(opened.left_out))
    return response
