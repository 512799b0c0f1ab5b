"""The providers' own protocols, and the two endpoints that take chat messages without calling the model."""

from urllib.parse import quote, unquote

import orjson
from flask import Response, request

from storysofar.chats.owning import check_memory
from storysofar.errors import BadInput
from storysofar.memory.message import Json
from storysofar.providers.connection import Call
from storysofar.providers.provider import passed_on
from storysofar.providers.refusals import refusal
from storysofar.stories.summaries import summarise
from storysofar.turns.embeddings import embed
from storysofar.turns.exchange import Exchange
from storysofar.turns.proxy import ProxyOptions, Relay, count_prompt
from storysofar.wire.chat import CHAT
from storysofar.wire.decoding import are_events, members, parse_json
from storysofar.wire.messages import MESSAGES
from storysofar.wire.protocol import Protocol
from storysofar.wire.request import Request
from storysofar.wire.responses import RESPONSES
from web import schemas
from web.addresses import reachable_id
from web.context import EVENT_STREAM, caller, event_stream, json_response, raw_body, service, switch, tenant
from web.errors import status_line
from web.guards import SYNCED_ID, holds_a_stream
from web.openapi import Api

MODELS_SECONDS = 30
DIALOG_HEADER = "X-Storysofar-Dialog"
CACHE_HEADER = {"X-Storysofar-Cache": "`on` allows a cached reply at any temperature; `off` never takes one."}
MEMORY_HEADER = "X-Storysofar-Memory"
HEADERS = {
    MEMORY_HEADER: "Names a memory, percent-encoded, whose chats share their pins and recall.",
    DIALOG_HEADER: "Names the chat, percent-encoded. Without it, the chat is recognised by its content.",
    "X-Storysofar-Fold": "`off` passes this request through as it came, and stores none of its text.",
}
OF_CHAT = HEADERS | CACHE_HEADER
# Clients time their retries by these. The provider's other headers may name the operator's account.
PASSED_BACK = ("retry-after", "x-should-retry", "request-id", "anthropic-ratelimit-")
ANSWER = {200: "The provider's answer."}
STREAMED = {200: "The provider's answer, streamed if asked."}

api = Api("proxy", __name__)


def _at(path: str) -> tuple[str, str]:
    """The address for the default provider, and that for a named one."""
    return f"/v1{path}", f"/p/<provider>/v1{path}"


@api.serves(
    "POST", "/chat/completions", *_at("/chat/completions"), answers=STREAMED, body=schemas.Messages, headers=OF_CHAT
)
@holds_a_stream
def chat_completions(provider: str | None = None) -> Response:
    """Chat through the proxy, with old messages folded."""
    return _relayed(CHAT, provider)


@api.serves("POST", *_at("/messages"), answers=STREAMED, body=schemas.Messages, headers=OF_CHAT)
@holds_a_stream
def messages(provider: str | None = None) -> Response:
    """Chat in Anthropic's Messages protocol, with old messages folded."""
    return _relayed(MESSAGES, provider)


@api.serves("POST", *_at("/responses"), answers=STREAMED, body=schemas.Input, headers=OF_CHAT)
@holds_a_stream
def responses(provider: str | None = None) -> Response:
    """Chat in OpenAI's Responses protocol, with old messages folded.

    A request whose history is on the provider's side passes through.
    """
    return _relayed(RESPONSES, provider)


@api.serves("POST", *_at("/messages/count_tokens"), answers=ANSWER, body=schemas.Messages, headers=HEADERS)
@holds_a_stream
def count_tokens(provider: str | None = None) -> Response:
    """Have the provider count the prompt that these messages would become. Nothing is stored."""
    return _whole(count_prompt(service().chats, caller(provider), *_request(MESSAGES)))


@api.serves("POST", *_at("/embeddings"), answers=ANSWER, body=schemas.Input)
@holds_a_stream
def embeddings(provider: str | None = None) -> Response:
    """Pass a request for embeddings through. It is entered in the ledger."""
    body = raw_body()
    model = _checked({"model": parse_json(bytes(members(body).get("model", b"null")))})["model"]
    answer = embed(service().chats, caller(provider), model, body, passed_on(request.headers), _query())
    return Response(answer, content_type="application/json")


@api.serves("GET", "/models", *_at("/models"), answers=ANSWER)
@holds_a_stream
def models(provider: str | None = None) -> Response:
    """List the provider's models."""
    return _whole(service().chats.providers.get(provider).models(MODELS_SECONDS, None, request.headers, _query()))


@api.serves("GET", *_at("/models/<path:model>"), answers=ANSWER)
@holds_a_stream
def model(model: str, provider: str | None = None) -> Response:
    """Get the provider's details of one model."""
    return _whole(service().chats.providers.get(provider).models(MODELS_SECONDS, model, request.headers, _query()))


@api.serves("POST", *_at("/context"), answers={200: schemas.Context}, body=schemas.Messages, headers=HEADERS)
def context(provider: str | None = None) -> Response:
    """Plan a prompt for a back end that calls the model itself.

    Folds are queued as usual.
    """
    answer = Relay(service().chats, caller(provider), *_request(CHAT), calls_provider=False)
    saved = turn.tokens_saved if (turn := answer.exchange.turn) else 0
    messages = orjson.Fragment(answer.planned_messages())
    answer.finish()
    return _with_account(json_response({"messages": messages, "tokens_saved": saved}), answer)


@api.serves("POST", "/v1/summaries", answers={200: schemas.Summary, 202: schemas.JobState}, body=schemas.Messages)
def summaries() -> Response:
    """Summarise a list of messages.

    The first call queues a job. Once that is done, the same call returns the summary.
    """
    id, result = summarise(service().chats, tenant(), list(Request.read(CHAT, raw_body()).messages or ()))
    answer = schemas.Summary(summary=result) if isinstance(result, str) else schemas.JobState.of(result)
    response = json_response(answer, 200 if isinstance(result, str) else 202)
    response.headers[DIALOG_HEADER] = id
    return response


def _relayed(protocol: Protocol, provider: str | None) -> Response:
    with service().chats.faults.noting_failure(tenant()):
        answer = Relay(service().chats, caller(provider), *_request(protocol))
    exchange = answer.exchange
    if exchange.streams:
        response = event_stream(answer.stream())
    else:
        response = _answer_or_error(exchange)
        answer.finish()
    if exchange.call:
        given = exchange.call.headers
        response.headers.extend([(name, given[name]) for name in given if name.lower().startswith(PASSED_BACK)])
    return _with_account(response, answer)


def named_memory() -> str | None:
    return check_memory(name) if (name := _named_in(MEMORY_HEADER)) else None


def _named_in(header: str) -> str:
    """WSGI hands a header's bytes over as Latin-1."""
    return unquote(request.headers.get(header, "").encode("latin-1"))


def _request(protocol: Protocol) -> tuple[Request, ProxyOptions]:
    read = Request.read(protocol, raw_body(), passed_on(request.headers), _query())
    if read.fields.get("model") in (None, ""):
        read.fields["model"] = service().settings.model
    _checked(read.fields)
    id = reachable_id(name) if (name := _named_in(DIALOG_HEADER)) else None
    synced_id = request.environ.get(SYNCED_ID)
    return read, ProxyOptions(id, switch("X-Storysofar-Fold") is not False, named_memory(), synced_id)


def _checked(fields: Json) -> Json:
    try:
        return schemas.passable(fields)
    except ValueError as error:
        raise BadInput(f"The body is not a request for a model: {error}.", "bad_field") from None


def _query() -> str:
    return request.query_string.decode("latin-1")


def _whole(call: Call) -> Response:
    body = call.read()
    if call.status != 200:
        raise refusal(call.status, body)
    return Response(body, content_type="application/json")


def _answer_or_error(exchange: Exchange) -> Response:
    """A gateway's HTML page becomes an error that a chat client can show."""
    streamed = are_events(exchange.body) and not exchange.failure
    response = Response(exchange.body, content_type=EVENT_STREAM if streamed else "application/json")
    if error := exchange.failure:
        response.status = status_line(error.status, error.message)
        if not error.verbatim:
            response.data = orjson.dumps(exchange.request.protocol.error_body(error))
    return response


def _with_account(response: Response, answer: Relay) -> Response:
    """Says what was done to the prompt, and has the turn recorded once the response is sent."""
    response.call_on_close(answer.close)
    if (exchange := answer.exchange).cached:
        response.headers.add("X-Storysofar-Cache", "hit")
    if turn := exchange.turn:
        restored = 0 if turn.identity.dialog.in_control_group else turn.identity.match.restored
        counts = (0, 0, 0, restored) if exchange.as_it_came else (turn.folded, restored, turn.recalled, turn.left_out)
        response.headers.add(DIALOG_HEADER, quote(turn.identity.dialog.id))
        for name, count in zip(("Folded", "Restored", "Recalled", "Left-Out"), counts, strict=True):
            response.headers.add(f"X-Storysofar-{name}", count)
    return response
