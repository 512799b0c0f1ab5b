"""Recall as plain functions, for a chat that is given whole."""

from datetime import datetime

from storysofar.memory.message import Message
from storysofar.memory.recall.decision import Asking, PassageSearch, Purse
from storysofar.memory.recall.index import Chat, Index, segment_of
from storysofar.memory.recall.note import written
from storysofar.memory.recall.ranking import Source
from storysofar.memory.transcript import Transcript

NOW = datetime(2027, 3, 18, 15).timestamp()  # a Thursday
KEY = "I buried the brass key under the walnut tree."
WHERE = "Where did I bury the key?"


def chat(*texts):
    return [Message.said(("user", "assistant")[at % 2], text) for at, text in enumerate(texts)]


def talk(count, start=0):
    return [f"We walk on, mile {number}." for number in range(start, start + count)]


def index_of(messages, pk=1, times=None):
    transcript = Transcript.of(messages, times)
    whole = Chat(pk, pk, transcript.keys, transcript.times)
    return Index.of(whole, [(span, segment_of(messages[span.start : span.stop])) for _, span in whole.spans()])


def decided(folded, tail, most=300, times=None, purse=None, index=None, head=()):
    transcript, index = Transcript.of([*folded, *tail]), index or index_of(folded, times=times)
    words = max(at for at, message in enumerate(transcript.messages) if message.role == "user")
    search = PassageSearch(Asking(transcript, words, NOW), [range(len(folded))], [Source(index)], most, head=head)
    return search.decide(purse or Purse())


def note(folded, tail, **options):
    """What is recalled from the `folded` messages. The tail may be just the user's words."""
    quotes = decided(folded, chat(tail) if isinstance(tail, str) else tail, **options).quotes
    return written(quotes, {message.key: message for message in folded}, 1, NOW, str) if quotes else ""


def around(*texts):
    """Small talk with these messages in its middle, the first of them the user's 16th."""
    return chat(*talk(30), *texts, *talk(90, start=30))
