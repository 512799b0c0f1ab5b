"""Brings folded messages back word for word when the newest turn needs them."""

from collections.abc import Sequence
from threading import RLock

import numpy as np

from storysofar.memory.message import HASH_SIZE, Message
from storysofar.memory.search import Search
from storysofar.memory.terms import terms_of
from storysofar.memory.transcript import Transcript

LABEL_TOKENS = 3


class RecallIndex:
    def __init__(self) -> None:
        self.lock = RLock()
        self.search = Search()
        self.fingerprints = b""

    def prepare(self, transcript: Transcript, folded: Sequence[range]) -> None:
        fingerprints = b"".join(transcript.fingerprints[s.start * HASH_SIZE : s.stop * HASH_SIZE] for s in folded)
        with self.lock:
            if fingerprints != self.fingerprints:
                self.search.extend([transcript.messages[at] for span in folded for at in span], 0)
                self.fingerprints = fingerprints


def recall(index: RecallIndex, transcript: Transcript, folded: Sequence[range], most_tokens: int) -> list[Message]:
    query = next((message.text for message in reversed(transcript.messages) if message.role == "user"), "")
    if not any(folded) or not query.rstrip().endswith(("?", "？")):
        return []
    with index.lock:
        index.prepare(transcript, folded)
        scores = index.search.scores(terms_of(query))
    positions = [at for span in folded for at in span]
    seen = {m.fingerprint for at, m in enumerate(transcript.messages) if not any(at in span for span in folded)}
    chosen = []
    for place in np.argsort(-scores, kind="stable")[: min(200, np.count_nonzero(scores))]:
        message = transcript.messages[positions[place]]
        if message.fingerprint not in seen and message.tokens + LABEL_TOKENS <= most_tokens:
            seen.add(message.fingerprint)
            most_tokens -= message.tokens + LABEL_TOKENS
            chosen.append(positions[place])
    return [transcript.messages[at] for at in sorted(chosen)]
