"""Erases a chat from the store and from every cache."""

from storysofar.service import Service
from storysofar.store.erase import erase_rows, forget_last_prompt


def erase(service: Service, pk: int, family: int) -> None:
    """A job that is running finds the chat gone when it comes to publish, and drops what it wrote."""
    with service.database.write(family) as connection:
        gone, heirs = erase_rows(connection, pk, family)
    # The last prompt of a chat that carried this story over still holds it.
    for heir, heirs_family in heirs:
        with service.database.write(heirs_family) as connection:
            forget_last_prompt(connection, heir, heirs_family)
    for dialog in [*gone, *(heir for heir, _ in heirs)]:
        service.shelf.forget(dialog)
        service.replies.forget(dialog)
    service.database.scrub()
