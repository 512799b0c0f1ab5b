"""Chats that are given by their messages' sizes, for rules that read no words."""

from msgspec.structs import replace

from storysofar.memory.message import Message
from storysofar.memory.recap import Recap
from storysofar.memory.transcript import Transcript


def sized(tokens, role="user", text=""):
    return replace(Message.said(role, text), tokens=tokens)


def story(*sizes):
    """The user speaks first."""
    return Transcript.of([sized(size, ("user", "assistant")[at % 2], f"Line {at}") for at, size in enumerate(sizes)])


def recap_of(transcript, start, end, text="Then."):
    return Recap.chapter(f"{start}-{end}", text, transcript.sliced(start, end).fingerprints)
