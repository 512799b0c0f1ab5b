"""Reads a sample that a test has made in memory."""

from io import BytesIO

from storysofar.files import reading


def read_chats(data, name, merged=None):
    return list(reading.read_chats(BytesIO(data), name, merged))
