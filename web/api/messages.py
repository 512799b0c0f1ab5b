"""A dialog's messages."""

from storysofar.memory.history import position_of
from storysofar.memory.message import Message
from storysofar.stories import messages
from web import chat_schemas as schemas
from web.api import dialogs
from web.context import checked, json_body, service
from web.openapi import Api
from web.schemas import Body, Done, Options

api = Api("messages", __name__)


@api.serves("GET", "/dialog/<path:id>/messages")
def list_messages(id: str, query: schemas.MessagesQuery) -> schemas.MessagePage:
    """List the messages, folded or not."""
    transcript = dialogs.dialog_named(id).transcript
    positions, more = messages.page_of_messages(transcript, query.after, query.limit, query.order == "newest")
    page = [schemas.MessageState.at(transcript, at) for at in positions]
    return schemas.MessagePage(messages=page, next=page[-1].id if more else None)


@api.serves("POST", "/dialog/<path:id>/messages", status=201)
def add(id: str, body: schemas.NewMessage) -> schemas.MessageState:
    """Add a message with no model call, as when a human agent takes over.

    The dialog need not exist yet.
    """
    message = Message.of(body.model_dump(exclude={"user"}, exclude_none=True))
    transcript = messages.add_message(service().chats, dialogs.dialog_or_new(id), message, body.user).transcript
    return schemas.MessageState.at(transcript, len(transcript) - 1)


@api.serves(
    "PATCH",
    "/dialog/<path:id>/messages/<int:message_id>",
    answers={200: schemas.MessageState},
    body=schemas.MessageEdit,
)
def edit(id: str, message_id: int) -> Body:
    """Edit a message of a `/chat` dialog.

    The old words are erased, with the recaps that the model wrote from them.
    """
    if whole := dialogs.dialog_at_this_address():
        return dialogs.set_options(whole, checked(Options, json_body()))
    content = checked(schemas.MessageEdit, json_body()).model_dump()["content"]
    transcript = messages.edit_message(service().chats, dialogs.dialog_named(id), message_id, content).transcript
    return schemas.MessageState.at(transcript, position_of(transcript, message_id))


@api.serves("DELETE", "/dialog/<path:id>/messages/<int:message_id>")
def remove(id: str, message_id: int) -> Done:
    """Remove a message of a `/chat` dialog.

    It is erased, with the results of its tool calls and the recaps that the model wrote from it.
    """
    if whole := dialogs.dialog_at_this_address():
        return dialogs.erase_as_asked(whole)
    messages.remove_message(service().chats, dialogs.dialog_named(id), message_id)
    return Done(message="The message is removed.")
