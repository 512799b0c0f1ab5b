"""Reads and writes the protocols in which clients and providers talk."""

from storysofar.wire.chat import CHAT
from storysofar.wire.messages import MESSAGES
from storysofar.wire.protocol import Protocol
from storysofar.wire.responses import RESPONSES

# By the name that is stored with each chat.
PROTOCOLS: dict[str, Protocol] = {protocol.name: protocol for protocol in (CHAT, MESSAGES, RESPONSES)}
