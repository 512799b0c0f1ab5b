"""The terms by which a text is searched, and the index of which passages hold which terms.

Terms are stems in the chat's language, and Chinese characters alone and in pairs. An index is a pair of arrays that
never change, and holds no text.

A chat is indexed in segments of a few dozen messages. A segment follows from its messages alone, so it can be stored
under their hash, and a long chat's index is put together from stored segments without reading a message.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise, zip_longest
from operator import add
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from snowballstemmer import stemmer

from storysofar.memory.message import HASH_SIZE, Message, digest
from storysofar.memory.recall.passages import name_of, passages_in, words_of
from storysofar.memory.tokens import count_tokens, memoised, text_key
from storysofar.memory.transcript import UNKNOWN_TIMES

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_CJK_RUN = re.compile(f"[{_CJK}]+")
_WORD = re.compile(rf"[^\W_{_CJK}]{{1,40}}")

_STOP_WORDS = """
    a about after again all also am an and any are aren as at be because been before being both but by can could
    couldn d did didn do does doesn doing don done down during each for from had hadn has hasn have haven having he her
    here hers herself him himself his how i if in into is isn it its itself just ll m many me more most much my myself
    no nor not now of off oh ok okay on only or other our ours out over re really s she should so some such t than
    that the their theirs them then there these they this those through to too up us ve very was wasn we well were
    weren what when where which while who whom whose why will with would wouldn yeah yes you your yours yourself
    的 了 是 我 你 他 她 它 们 在 和 也 就 都 着 这 那 吗 呢 吧 啊 呀 哦 嗯 么 什
"""
# A stemmer does not know that "bought" answers "buy".
_IRREGULAR = """
    ate:eat eaten:eat became:become began:begin begun:begin bought:buy broke:break broken:break brought:bring
    built:build came:come caught:catch children:child chose:choose chosen:choose drank:drink drawn:draw drew:draw
    driven:drive drove:drive fallen:fall fed:feed feet:foot fell:fall felt:feel flew:fly fought:fight found:find
    gave:give given:give gone:go got:get gotten:get grew:grow grown:grow heard:hear held:hold hid:hide hidden:hide
    kept:keep knew:know known:know led:lead lent:lend lost:lose made:make men:man met:meet paid:pay ran:run rode:ride
    said:say sang:sing sat:sit saw:see seen:see sent:send shot:shoot slept:sleep sold:sell spent:spend spoke:speak
    stole:steal stolen:steal swam:swim swore:swear sworn:swear taken:take taught:teach thought:think threw:throw
    told:tell took:take went:go women:woman won:win wore:wear worn:wear written:write wrote:write
"""
# The commonest words of each language that has a stemmer. They tell the language of a text, and are not searched.
_COMMON_WORDS = {
    "english": _STOP_WORDS,
    "arabic": "في من على أن إلى عن ما لا هذا هذه التي الذي كان مع هل أنا هو هي",
    "czech": "a se na je že to v jsem s z do ale jak co by si už jsi není tak pro byl který kde",
    "danish": "og i at det er en til på jeg ikke af med den har du som hvad mig noget efter hvor",
    "dutch": "de het een en van ik je dat is niet in te op met zijn wat voor maar er naar ook waar",
    "finnish": "ja on ei se että hän oli mutta kun niin minä sinä mitä kuin ovat tämä olen myös missä",
    "french": "le la les de des du un une et est je tu il elle que qui ne pas dans à au pour vous ce l d j qu sur où",
    "german": "der die das und ist ich du nicht ein eine zu den dem mit sie es auf was in von auch wir hat wo",
    "greek": "και το να η ο τη την του της με δεν που για στο είναι από θα τα σε τι",
    "hungarian": "a az és hogy nem is egy van meg de ez csak már volt mit én ha még hol",
    "indonesian": "yang dan di itu ini dengan untuk tidak dari aku saya kamu ke akan ada apa sudah",
    "italian": "il lo la le gli di che e è un una non per con del della mi ti sono ho ma si nel cosa dove",
    "norwegian": "og i å det er en til på jeg ikke av med den har du som hva meg noe etter hvor",
    "polish": "i w nie się na z że to do jest co jak ale o po tak czy mnie był dla jestem gdzie",
    "portuguese": "o a os as de do da que e é um uma não em no na com para eu você se por mas onde",
    "romanian": "și în de la cu că nu pe un o este să ce din mai pentru am sunt unde",
    "russian": "и в не на я что с он она а как это ты вы мы по но к у из за был была было там о же где",
    "spanish": "el la los las de del que y en un una es no por con para se lo su al me te qué pero dónde",
    "swedish": "och i att det är en till på jag inte av med den har du som vad mig för ett var",
    "turkish": "ve bir bu da de için ne ben sen o mi mı ile çok ama gibi var daha değil nerede",
}
# Stored indexes name a language by its place here, so a new one goes at the end.
LANGUAGES = tuple(_COMMON_WORDS)
# A text is English unless it has this many different common words of another language.
LEAST_COMMON_WORDS = 3

_STOPS = {language: frozenset(words.casefold().split()) for language, words in _COMMON_WORDS.items()}
_BASE_FORMS = dict(pair.split(":") for pair in _IRREGULAR.split())


# Raise it with any change to passages, terms or the layout below. Stored segments are then no longer found.
FORMAT = b"2"
SEGMENT_MESSAGES = 32  # on average
# This much of each message is read for a segment's language.
LANGUAGE_SAMPLE = 500
REMEMBERED_BYTES = 2 * 2**20
# A status bar is a habit, unlike a table that a few replies have. It is in this many turns, within this many of one.
LEAST_BAR_TURNS, BAR_REACH_TURNS = 6, 7

ROW = np.dtype(
    [
        ("chat", "<i8"),
        ("family", "<i8"),
        ("key", "V8"),  # of its message
        ("time", "<u4"),  # Unix seconds, or 0 if unknown
        ("position", "<u4"),  # of its message
        ("turn", "<u4"),
        ("start", "<u4"),
        ("end", "<u4"),
        ("text", "<u4"),  # the same for the same words
        ("speaker", "<u4"),  # the last term of their name
        ("form", "<u4"),
        ("tokens", "<u2"),
        ("terms", "<u2"),
        ("by_user", "?"),
        ("language", "u1"),  # by which its words were stemmed
    ]
)
# A posting is one number, so that sorting is all it takes to join indexes: term, place of the passage, uses.
POSTING = np.dtype("<u8")
TERM_SHIFT, PLACE_SHIFT, MOST_USES = 32, 4, 15
PLACE_MASK = (1 << TERM_SHIFT - PLACE_SHIFT) - 1

Rows = NDArray[Any]
Places = NDArray[np.intp]


def language_in(text: str) -> str:
    """The language whose stemmer suits the text best."""
    counts = Counter(_WORD.findall(_plain(text)))
    found = {language: stops & counts.keys() for language, stops in _STOPS.items()}
    likely = [language for language in LANGUAGES[1:] if len(found[language] - found["english"]) >= LEAST_COMMON_WORDS]
    return max(["english", *likely], key=lambda language: sum(counts[word] for word in found[language]))


def terms_of(text: str, language: str = "english") -> list[str]:
    text, stops = _plain(text), _STOPS[language]
    words = [word for word in _WORD.findall(text) if word not in stops]
    words = [_BASE_FORMS.get(word, word) for word in words] if language == "english" else words
    # A stemmer may not be shared between threads, and a new one costs next to nothing.
    terms: list[str] = stemmer(language).stemWords(words)
    for run in _CJK_RUN.findall(text):
        terms += [character for character in run if character not in _STOPS["english"]]
        terms += map(add, run, run[1:])
    return terms


def terms_in(text: str, languages: Collection[str]) -> list[str]:
    """Each term once, for indexes in any of these languages. A query is too short to tell its own."""
    stemmed = zip_longest(*(terms_of(text, language) for language in sorted(languages)), fillvalue="")
    return list(filter(None, dict.fromkeys(chain.from_iterable(stemmed))))


def is_pair(term: str) -> bool:
    """Is it two neighbouring characters of Chinese, Japanese or Korean?"""
    return len(term) == 2 and bool(_CJK_RUN.match(term))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def number_of(text: str) -> int:
    """What stands for a term or a passage in an index, which holds no text. It is the same in every process."""
    return crc32(text.encode())


class Segment(NamedTuple):
    """The index of a run of messages, as it is stored. Positions, turns and places count from its own start."""

    turns: int
    rows: bytes
    postings: bytes


class Chat(NamedTuple):
    """The order of a chat's messages, packed as in a transcript."""

    pk: int
    family: int
    keys: bytes
    times: bytes

    def spans(self) -> list[tuple[bytes, range]]:
        """Each segment's name and positions. The messages' own hashes say where one ends, so a deletion changes one."""
        ends = np.flatnonzero(np.frombuffer(self.keys, np.uint8)[::HASH_SIZE] % SEGMENT_MESSAGES == 0) + 1
        cuts = sorted({0, *ends.tolist(), len(self.keys) // HASH_SIZE})
        return [(digest(FORMAT + self.keys[a * HASH_SIZE : b * HASH_SIZE]), range(a, b)) for a, b in pairwise(cuts)]


def segment_of(messages: Sequence[Message]) -> Segment:
    texts = ["" if message.is_instruction else words_of(message) for message in messages]
    language = language_in(" ".join(text[:LANGUAGE_SAMPLE] for text in texts))
    parts = [_indexed(_Said(text, m.role, name_of(m), language)) for m, text in zip(messages, texts, strict=True)]
    rows = np.frombuffer(bytearray().join([rows for rows, _ in parts]), ROW)
    sizes = [len(rows) // ROW.itemsize for rows, _ in parts]
    turns = np.cumsum([message.role == "user" for message in messages])
    rows["key"] = np.frombuffer(b"".join([message.key for message in messages]), "V8").repeat(sizes)
    rows["position"], rows["turn"] = np.arange(len(messages)).repeat(sizes), turns.repeat(sizes)
    postings = _joined([np.frombuffer(postings, POSTING) for _, postings in parts], sizes)
    return Segment(int(turns[-1]), rows.tobytes(), postings.tobytes())


class _Said(NamedTuple):
    text: str
    role: str
    name: str
    language: str

    def key(self) -> int:
        return hash((text_key(self.text), self.role, text_key(self.name), self.language))


# A chat's last segment is built again each time it grows, which is every few turns where a script cuts the replies.
@memoised(_Said.key, REMEMBERED_BYTES, size_of=lambda packed: 200 + sum(map(len, packed)))
def _indexed(said: _Said) -> tuple[bytes, bytes]:
    """One message's rows and postings, without its place in the chat."""
    rows: list[tuple[object, ...]] = []
    postings: list[int] = []
    by_user, spoken = said.role == "user", LANGUAGES.index(said.language)
    for start, end, speaker, form in passages_in(said.text, said.role == "assistant"):
        words = said.text[start:end]
        terms = terms_of(words, said.language)
        postings += postings_of(terms, len(rows))
        name = "".join(terms_of(speaker or said.name, said.language)[-1:])
        hashes, sizes = map(number_of, (words, name, form)), (count_tokens(words), len(terms))
        rows.append((0, 0, bytes(HASH_SIZE), 0, 0, 0, start, end, *hashes, *sizes, by_user, spoken))
    return np.array(rows, ROW).tobytes(), np.array(postings, POSTING).tobytes()


def postings_of(terms: Sequence[str], place: int) -> list[int]:
    uses = Counter(map(number_of, terms))
    return [term << TERM_SHIFT | place << PLACE_SHIFT | min(count, MOST_USES) for term, count in uses.items()]


@dataclass(frozen=True, eq=False)
class Index:
    rows: Rows = field(default_factory=lambda: np.zeros(0, ROW))  # one for each passage, chat by chat, in order
    postings: NDArray[np.uint64] = field(default_factory=lambda: np.zeros(0, POSTING))  # sorted

    @staticmethod
    def of(chat: Chat, segments: Sequence[tuple[range, Segment]]) -> "Index":
        """The chat's index, less its status bars."""
        sizes = [len(segment.rows) // ROW.itemsize for _, segment in segments]
        rows = np.frombuffer(bytearray().join([segment.rows for _, segment in segments]), ROW)
        rows["chat"], rows["family"] = chat.pk, chat.family
        rows["position"] += np.repeat(np.array([span.start for span, _ in segments], np.uint32), sizes)
        rows["turn"] += np.repeat(_starts([segment.turns for _, segment in segments]), sizes)
        micros = np.frombuffer(chat.times, ">u8")
        rows["time"] = np.where(micros < UNKNOWN_TIMES, 0, micros // 10**6)[rows["position"]]
        postings = _joined([np.frombuffer(segment.postings, POSTING) for _, segment in segments], sizes)
        return Index(rows, postings).without(_status_bars(rows))

    @staticmethod
    def joined(indexes: Sequence["Index"]) -> "Index":
        rows = np.frombuffer(b"".join([index.rows.tobytes() for index in indexes]), ROW)
        return Index(rows, _joined([index.postings for index in indexes], [len(index) for index in indexes]))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def tokens(self) -> int:
        return int(self.rows["tokens"].sum())

    @cached_property
    def terms(self) -> int:
        return int(self.rows["terms"].sum())

    @cached_property
    def lengths(self) -> NDArray[np.uint16]:
        """Each passage's number of terms. A search reads them all over, which is slow in the wide rows."""
        return self.rows["terms"].copy()

    @cached_property
    def languages(self) -> frozenset[str]:
        return frozenset(LANGUAGES[at] for at in np.flatnonzero(np.bincount(self.rows["language"])))

    @cached_property
    def bounds(self) -> Places:
        """Where each chat starts, and where the last one ends."""
        return np.flatnonzero(np.diff(self.rows["chat"], prepend=-1, append=-1))

    def without(self, unwanted: NDArray[np.bool_]) -> "Index":
        if not unwanted.any():
            return self
        places = places_of(self.postings)
        moved = self.postings - (np.cumsum(unwanted, dtype=POSTING) << PLACE_SHIFT)[places]
        return Index(self.rows[~unwanted], moved[~unwanted[places]])


def languages_of(indexes: Iterable[Index]) -> set[str]:
    return {language for index in indexes for language in index.languages}


def places_of(postings: NDArray[np.uint64]) -> Places:
    return (postings >> PLACE_SHIFT & PLACE_MASK).view(np.int64)


def _starts(sizes: Sequence[int]) -> NDArray[np.uint32]:
    return np.cumsum([0, *sizes], dtype=np.uint32)[:-1]


def _joined(parts: Sequence[NDArray[np.uint64]], sizes: Sequence[int]) -> NDArray[np.uint64]:
    postings, done = np.empty(sum(map(len, parts)), POSTING), 0
    for part, start in zip(parts, _starts(sizes).tolist(), strict=True):
        np.add(part, start << PLACE_SHIFT, out=postings[done : done + len(part)])
        done += len(part)
    postings.sort()
    return postings


def _status_bars(rows: Rows) -> NDArray[np.bool_]:
    """The passages whose form stands in many of the replies around. An old one would pass for the present state."""
    formed = np.flatnonzero(rows["form"])
    uses = rows["form"][formed].astype(np.int64) << 32 | rows["turn"][formed]
    distinct, bars = np.array(sorted(set(uses.tolist())), np.int64), np.zeros(len(rows), bool)
    around = distinct.searchsorted(uses + BAR_REACH_TURNS, "right") - distinct.searchsorted(uses - BAR_REACH_TURNS)
    bars[formed] = around >= LEAST_BAR_TURNS
    return bars
