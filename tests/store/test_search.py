import random
import re
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from itertools import count, islice

import pytest
from sqlalchemy import event, select

from storysofar.chats.erasing import erase_all
from storysofar.chats.owning import new_dialog
from storysofar.chores.cataloguing import index_quiet_chats
from storysofar.chores.sweep import do_chores
from storysofar.memory.dialog import Kind
from storysofar.memory.message import Message
from storysofar.memory.phrases import marked, phrases_of
from storysofar.memory.transcript import Transcript
from storysofar.store.cards import name_card, rename_character
from storysofar.store.catalogue import read_dialogs
from storysofar.store.dialogs import change_dialog, save_dialog
from storysofar.store.models import entries
from storysofar.store.postings import merge_postings
from storysofar.store.search import search
from storysofar.store.search_index import new_entries, plan_steps, take_step
from tests.product import WORDS


class Library:
    def __init__(self, product):
        self.chats, self.dialogs, self.clock = product.service.chats, {}, count(1)

    def save(self, id, *texts, tenant="owner", **fields):
        before = self.dialogs.get(id) or new_dialog(self.chats.settings, tenant, Kind.KEPT, id)
        transcript = Transcript.of([Message.said("user", text) for text in ("Hello", *texts)])
        with self.chats.database.write(before.family) as connection:
            after = replace(before, transcript=transcript, seen_at=next(self.clock), **fields)
            self.dialogs[id] = save_dialog(connection, before, after)

    def index(self):
        index_quiet_chats(self.chats.database, seconds=60)

    def find(self, words, limit=None, tenant="owner"):
        ids = {dialog.pk: id for id, dialog in self.dialogs.items()}
        with self.chats.database.snapshot() as connection:
            found = islice(search(connection, tenant, words), limit)
            return {ids[pk]: quote and quote.excerpt() for pk, quote in found}


@pytest.fixture
def library(product, database_url, monkeypatch):
    monkeypatch.setattr("storysofar.store.search.BATCH", 2)  # so that a few chats are walked, and the others listed
    return Library(product(database_url=database_url))


# A text, searches that find it, and searches that must not.
SCRIPTS = [
    ("We sailed to Hestur with Ilse's goats.", ["HESTUR", "ilse’s goat", '"to  hestur"'], ["estur", '"ilse goats"']),
    ("Alfa bravo charlie delta echo", ["charlie bravo delta echo alfa"], ["charlie bravo delta echo al zu"]),
    ("Donaudampfschifffahrt", ["donaudampfschifffahrt"], ["donaudampfschifffahrten"]),
    ("Die Straße am Café", ["STRASSE", "cafe"], ["strand"]),
    ("Ο Οδυσσέας και ПУШКИН", ["ΟΔΥΣΣΕΑΣ", "пушкин"], ["пушка"]),
    ("İstanbul ve ılık", ["istanbul", "ILIK"], []),
    ("林黛玉进了贾府，我爱她，爱你的人很多。", ["黛玉", "贾", "林黛玉 贾府"], ["我爱你", "黛林"]),
    ("ｶﾀｶﾅとＡＢＣ를 고양이가", ["カタカナ", "abc", "고양이"], []),
    ("ฉันชอบกินข้าวผัด قرأت الكتاب हिन्दी", ["ข้าวผัด", "كتاب", "हिन्दी"], ["ข้าวต้ม"]),
    ("Order ORD88123 is 100% late 🐐", ["88123", "ord88", "100%", "🐐", "%"], ["8123", "_", "1_0", "\0_"]),
    ("Under the *walnut* tree, at 10:30.", ['"walnut tree"', "walnut,tree?", "**Walnut**", "10:30"], ["30:10"]),
    ("她说：「*核桃*树下，埋着钥匙……」", ["「核桃树」", "钥匙，核桃", "核桃树下埋着钥匙。"], ["「」", "桃核"]),
]


def test_any_script_and_letter_case_is_found_before_and_after_indexing(library):
    for number, (text, _, _) in enumerate(SCRIPTS):
        library.save(f"hidden{number}", text)
    for _ in range(2):
        for number, (text, found, absent) in enumerate(SCRIPTS):
            for words in found:
                assert list(library.find(words)) == [f"hidden{number}"], words
            assert [words for words in absent if library.find(words)] == [], text
        assert library.find("hidden") == {}
        library.index()


def test_matches_are_marked_in_the_text_as_it_was_written():
    text = "Große… Cafe\u0301s, ｶﾞｰﾄﾞ and the *walnut* tree"
    pieces = list(marked(text, phrases_of('grosse cafe ガード "walnut tree" tree')))
    assert [piece for piece, is_match in pieces if is_match] == ["Große", "Cafe\u0301", "ｶﾞｰﾄﾞ", "walnut* tree"]
    assert "".join(piece for piece, _ in pieces) == text


def test_a_long_chat_is_planned_once_and_a_step_is_taken_by_one_worker_only(library):
    library.save("a", *(f"Message {number}" for number in range(300)))
    database, statements = library.chats.database, []
    first = database.query(plan_steps, library.dialogs["a"].pk)[0]
    rows = database.query(new_entries, first)
    assert [database.change(take_step, first, rows) for _ in range(2)] == [True, False]
    event.listen(database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    library.index()
    assert sum("FROM storysofar_pages" in statement for statement in statements) == 1
    assert list(library.find("299")) == list(library.find('"message 0"')) == ["a"]


def test_a_title_counts_and_a_message_gives_an_excerpt(library):
    library.save("a", "ß " * 200 + "the Lighthouse keeper " + "y " * 200)
    with library.chats.database.write() as connection:
        change_dialog(connection, library.dialogs["a"].pk, title="Élodie")
    library.index()
    assert library.find("ELODIE") == {"a": None}
    excerpt = library.find("elodie lighthouse")["a"]
    assert "ß the Lighthouse keeper y" in excerpt and len(excerpt) < 130


def test_results_follow_every_change_however_far_behind_the_index_is(library):
    chance, words, held = random.Random(7), [f"{word}{end}x" for word in WORDS.split() for end in "abcdefgh"], {}
    for _ in range(25):
        id = chance.choice("abcde")
        texts = held[id] = held.pop(id, [])
        start = chance.randint(0, len(texts))
        texts[start : start + chance.choice([0, 1, 200])] = chance.choices(words, k=chance.choice([0, 2, 140]))
        library.save(id, *texts)
        if chance.random() < 0.5:
            library.index()
        wanted = chance.sample(words, chance.randint(1, 2))
        assert list(library.find(" ".join(wanted))) == [id for id in reversed(held) if set(wanted) <= set(held[id])]


def test_any_piece_of_a_text_that_starts_with_a_word_finds_it_through_the_index(library):
    chance = random.Random(3)
    pieces = ["a", "ox", "goat", "unquestionablelighthouse", "7", "2027", *"山羊狗ขาวب", *"-@.'🐐", " ", " ", "\n"]
    texts = ["".join(chance.choices(pieces, k=30)) for _ in range(6)]
    for number, text in enumerate(texts):
        library.save(str(number), text)
    library.index()
    for _ in range(60):
        text = texts[number := chance.randrange(len(texts))]
        start = chance.choice([word.start() for word in re.finditer(r"[a-z]+|\d+|[^\s.'-]", text)])
        assert str(number) in library.find(f'"{text[start : start + chance.randint(1, 40)]}"'), text[start:]


def test_an_old_chat_is_found_by_its_characters_name_and_then_by_a_new_one(library):
    for id in "abcd":
        library.save(id, "Goats")
    library.index()
    with library.chats.database.write() as connection:
        name_card(connection, "owner", library.dialogs["a"].pk, "card", "Ilse")
    library.index()
    assert list(library.find("ilse goats")) == ["a"]
    with library.chats.database.write() as connection:
        rename_character(connection, "owner", "card", "黛玉")
    for _ in range(2):
        assert (list(library.find("ilse")), list(library.find("黛玉"))) == ([], ["a"])
        library.index()


def test_a_search_finds_neither_another_tenants_chat_nor_a_rewound_ending(library):
    library.save("theirs", "Goats", tenant="other")
    library.save("rewound", "Goats", dormant=True)
    for id in "abc":
        library.save(id, "Sheep")
    for _ in range(2):
        assert (list(library.find("goats")), list(library.find("goats", tenant="other"))) == ([], ["theirs"])
        library.index()


def test_an_indexed_chat_that_cannot_match_is_not_read(library):
    for number in range(5):
        library.save(str(number), f"Goat number {number} 山羊")
    library.index()
    statements = []
    event.listen(library.chats.database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    assert [library.find(words) for words in ("sheep", "goats", "绵羊", "羊山", '"number goat"')] == [{}] * 5
    assert not any("storysofar_messages" in statement for statement in statements)


def test_a_search_or_a_list_does_no_more_work_in_a_store_of_eight_times_the_size(product, monkeypatch):
    monkeypatch.setattr("storysofar.store.search.BATCH", 2)
    monkeypatch.setattr("storysofar.store.search.MATCHES_A_CHAT", 2)
    library, steps = Library(product()), []
    database = library.chats.database
    event.listen(
        database.engine, "checkout", lambda driver, *_: driver.set_progress_handler(lambda: steps.append(1), 1)
    )

    def work(chats):
        for number in range(len(library.dialogs) // 2, chats):
            own = {"memory": f"m{number}", "users": (f"u{number}",)}
            library.save(
                str(number), "The goat ate the rope", "A heron" * (number < 3), "Fog" * (number % 3 == 0), **own
            )
            library.save(f"rewound{number}", "The goat", dormant=True)
        library.index()
        merge_postings(database)
        counts = []
        for words, found in (("goat", 3), ("fog", 3), ("heron", 3), ("sheep", 0), ('"rope the goat"', 0)):
            steps.clear()
            assert len(library.find(words, limit=3)) == found
            counts.append(len(steps))
        for having, found in (({}, 3), ({"memory": "m1"}, 1), ({"user": "u1"}, 1), ({"id": "1"}, 1)):
            steps.clear()
            assert len(database.query(read_dialogs, "owner", having, "", None, 3)[0]) == found
            counts.append(len(steps))
        return counts

    assert [(small, large) for small, large in zip(work(12), work(96), strict=True) if large > 2 * small] == []


def test_a_chat_that_grows_turn_by_turn_is_not_indexed_anew_at_each(library):
    texts, read = [], []
    engine = library.chats.database.engine
    event.listen(engine, "before_cursor_execute", lambda *call: read.extend(messages_read(*call[2:4])))
    for turn in range(20):
        texts += [f"Question {turn}", f"Answer {turn}"]
        library.save("a", *texts)
        library.index()
    with library.chats.database.read() as connection:
        assert len(connection.execute(select(entries.c.id)).all()) < 8
    assert len(texts) <= len(read) < 4 * len(texts)


def messages_read(statement, values):
    return list(values)[1:] if statement.startswith("SELECT storysofar_messages") else []


def test_the_workers_chores_index_a_chat_once_it_is_quiet(product, monkeypatch):
    server = product()
    server.chat("Hello")
    now = time.time()
    for seconds, indexed in ((20, False), (40, True)):
        monkeypatch.setattr("time.time", lambda seconds=seconds: now + seconds)
        do_chores(server.service.chats)
        with server.service.database.read() as connection:
            assert bool(connection.execute(select(entries)).all()) == indexed


def test_an_erased_chats_words_leave_the_file_and_their_hashes_leave_the_index(product):
    library = Library(built := product())
    library.save("b", "Another chat")
    library.index()
    before = size_of_postings(built)
    library.save("a", "The password is Xylophonist.", *WORDS.split())
    library.index()
    assert size_of_postings(built) > 2 * before
    erase_all(library.chats, [(library.dialogs["a"].pk, library.dialogs["a"].family)])
    assert not any(b"ylophonist" in file.read_bytes() for file in built.settings.home.glob("storysofar.db*"))
    assert size_of_postings(built) <= before


def size_of_postings(product):
    """In bytes. FTS5 keeps its own notes in the rows up to 10."""
    with closing(sqlite3.connect(product.settings.home / "storysofar.db")) as store:
        return store.execute("SELECT sum(length(block)) FROM storysofar_postings_data WHERE id > 10").fetchone()[0]
