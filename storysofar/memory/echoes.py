"""Finds the later chapters that repeat an erased message. Their writers did not see it, but read its recap."""

from collections.abc import Iterable

from storysofar.memory.message import HASH_SIZE, Message, unpack
from storysofar.memory.recall.index import terms_of
from storysofar.memory.recap import Recap
from storysofar.memory.transcript import Transcript


def echoing(before: Transcript, after: Transcript, recaps: Iterable[Recap]) -> set[bytes]:
    """The last fingerprint of each later chapter that has a word which only the lost messages had."""
    same, kept = before.unchanged_length(after), set(unpack(after.fingerprints))
    later = set(unpack(before.fingerprints[same * HASH_SIZE :])) & kept
    lost = _terms(message for message in before.messages[same:] if message.fingerprint not in kept)
    chapters = {part.id: part for recap in recaps for part in recap.with_parts() if not (part.parts or part.edited)}
    shared = [
        (last, lost.intersection(terms_of(" ".join([chapter.text, *(fact.line for fact in chapter.facts)]))))
        for chapter in chapters.values()
        if (last := chapter.span[-HASH_SIZE:]) in later
    ]
    still_said = _terms(after.messages) if any(terms for _, terms in shared) else set()
    return {last for last, terms in shared if terms - still_said}


def _terms(messages: Iterable[Message]) -> set[str]:
    return set(terms_of(" ".join({word for message in messages for word in message.line.split()})))
