"""Writes a turn's prompt as its provider needs it: in a valid order, with its tools, cache marks and sound thinking."""

from collections.abc import Iterator
from dataclasses import replace

from storysofar.providers.table import Cache, Quirks
from storysofar.turns.exchange import Exchange
from storysofar.turns.turn import Turn
from storysofar.wire.alternation import alternates
from storysofar.wire.decoding import loads
from storysofar.wire.deferred_tools import found_tools, with_referenced_tools
from storysofar.wire.marks import HOUR, Marks, chat_marks, does_as_well, same_start, with_own_marks
from storysofar.wire.placement import placed
from storysofar.wire.protocol import write_body
from storysofar.wire.request import Request
from storysofar.wire.thinking import is_signed, with_sound_thinking, without_thinking


def fit_for_provider(turn: Turn, quirks: Quirks) -> Turn:
    """Mends what our changes to the client's prompt would break."""
    dialog = turn.identity.dialog
    if is_changed := bool(turn.left_out) or any(message.is_ours for message in turn.prompt):
        turn = _in_valid_order(_with_tools_loaded(turn), quirks)
    # A chat that we meet for the first time, and leave as it is, holds no thinking that we have unsettled.
    if quirks.binds_thinking and (is_changed or dialog.last.sent):
        turn = replace(turn, prompt=with_sound_thinking(turn.prompt, turn.fields, dialog, quirks.keeps_run_thinking))
    return turn


def _with_tools_loaded(turn: Turn) -> Turn:
    """A tool that the model has loaded stays loaded when the search for it is folded."""
    request, prompt, head = turn.identity.request, turn.prompt, turn.head_length
    if not any(message.role == "tool" for message in request) and not turn.fields.get("tools"):
        return turn
    found = found_tools(request, prompt)
    return replace(
        turn,
        fields=with_referenced_tools(turn.fields, request, prompt),
        prompt=[*prompt[:head], *found, *prompt[head:]],
        head_length=head + len(found),
        settled_length=turn.settled_length + len(found),
    )


def _in_valid_order(turn: Turn, quirks: Quirks) -> Turn:
    prompt = placed(turn.prompt, quirks.no_user_after)
    if prompt == turn.prompt:
        return turn
    ends = turn.head_length, turn.settled_length
    head, settled = (len(placed(turn.prompt[:end], quirks.no_user_after)) for end in ends)
    return replace(turn, prompt=prompt, head_length=head, settled_length=settled)


def planned_body(exchange: Exchange) -> bytes:
    request, turn, fields = exchange.request, exchange.turn, exchange.fields_with_usage()
    if turn is None:
        return write_body(fields, request.history)
    marks = _marks(request, turn, exchange.provider.quirks(fields["model"], request.protocol.name).cache)
    exchange.marked_long = bool(marks.lives) and marks.lives[max(marks.lives)] >= HOUR
    prompt = turn.prompt if marks.lives or not request.marked else with_own_marks(turn.prompt, request.marked)
    # Leaving messages out can bring two of one speaker together.
    strict = turn.left_out and alternates([message["role"] for message in request.messages or ()])
    return request.protocol.write_request(fields, prompt, marks, range(len(prompt)) if strict else ())


def unplanned_bodies(exchange: Exchange, refused: bytes) -> Iterator[bytes]:
    """What to try, one after another, once the provider has refused a request that its client could have sent."""
    request = exchange.request
    body = write_body(request.fields, request.history)
    if exchange.overflowed and len(body) >= len(refused):
        return
    if loads(body) != loads(refused):
        exchange.prompt = exchange.turn.identity.request if exchange.turn else exchange.prompt
        yield body
    # Thinking that was signed under a prompt of ours does not hold under the client's own.
    if b"thinking" in exchange.body and any(map(is_signed, exchange.prompt)):
        exchange.prompt = [without_thinking(message) for message in exchange.prompt]
        yield request.protocol.write_request(request.fields, with_own_marks(exchange.prompt, request.marked))


def _marks(request: Request, turn: Turn, cache: Cache) -> Marks:
    """Writing costs extra, so we mark only a start that has been seen to come again."""
    sent, head = turn.identity.dialog.last.sent, turn.head_length
    if not (cache.mark and sent) or turn.identity.dialog.in_control_group:
        return Marks(cache.mark)
    steady = same_start(sent[:head], turn.prompt[:head])
    settled = turn.settled_length if steady == head else steady
    marks = chat_marks(cache.mark, cache.lives, turn.prompt, head, settled)
    needless = marks.lives and does_as_well(marks, turn.prompt, request.fields, request.marked)
    return Marks(cache.mark) if needless else marks
