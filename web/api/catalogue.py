"""Lists of dialogs and of end users."""

from storysofar.stories import catalogue
from web import chat_schemas as schemas
from web.context import service, tenant
from web.openapi import Api

api = Api("catalogue", __name__)


@api.serves("GET", "/dialogs")
def dialogs(query: schemas.DialogsQuery) -> schemas.DialogPage:
    """List or search the dialogs, those last used first."""
    having = {"id": query.id, "user": query.user, "memory": query.memory}
    page = catalogue.list_dialogs(service().database, tenant(), having, query.q, query.after, query.limit)
    found = [schemas.DialogState.of(row, excerpt=page.excerpts.get(row.pk)) for row in page.dialogs]
    return schemas.DialogPage(dialogs=found, next=page.next)


@api.serves("GET", "/users")
def users(query: schemas.PageQuery) -> schemas.UserPage:
    """List the end users who have dialogs, by name."""
    rows, following = catalogue.list_users(service().database, tenant(), query.after, query.limit)
    found = [schemas.UserState.of(row, user=row.name, updated_at=row.seen_at) for row in rows]
    return schemas.UserPage(users=found, next=following)


@api.serves("DELETE", "/users/<anything:user>")
def erase_user(user: str) -> schemas.Erased:
    """Erase every chat that named this end user, on `/chat` or through the proxy."""
    return schemas.Erased(erased=catalogue.erase_user(service().chats, tenant(), user))
