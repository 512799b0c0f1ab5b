"""The terms by which a text is searched: stems in the chat's language, and Chinese characters alone and in pairs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from itertools import chain, zip_longest
from operator import add
from zlib import crc32

from snowballstemmer import stemmer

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


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def number_of(text: str) -> int:
    """What stands for a term or a passage in an index, which holds no text. It is the same in every process."""
    return crc32(text.encode())
