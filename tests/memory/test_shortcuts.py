"""Each quick way gives what the plain way would."""

import random
import weakref

import pytest

from storysofar.memory.recognise.lines import letters_of, line_of, lines_in
from storysofar.memory.tokens import count_tokens, encoding, memoised

BITS = [*"\n\n\n \r\t\u3000\xa0\x1c\x85\u200b\u0301_.，éß😀", "word", "Word", "中文", "1234", "<tag>"]


@pytest.mark.parametrize("seed", range(5))
def test_a_text_counted_in_pieces_has_as_many_tokens_as_the_whole(seed):
    dice = random.Random(seed)
    for _ in range(10):
        text = "".join(dice.choices(BITS, k=2000))
        assert count_tokens(text) == len(encoding().encode_ordinary(text))


@pytest.mark.parametrize("seed", range(5))
def test_a_line_is_known_by_its_letters_and_digits_in_any_script(seed):
    dice = random.Random(seed)
    for _ in range(100):
        text = "".join(dice.choices(BITS, k=dice.randint(1, 8)))
        assert letters_of(text) == ("".join(filter(str.isalnum, text)).casefold() or text.strip())
        assert lines_in({"content": text}) == [line_of(line) for line in text.split("\n") if line.strip()]


def test_a_memo_keeps_no_argument_and_only_so_many_results():
    asked = []

    @memoised(hash, most=2)
    def size(words):
        asked.append(len(words))
        return len(words)

    words = frozenset("a")
    alive = weakref.ref(words)
    assert [size(words), size(words)] == [1, 1]
    del words
    assert alive() is None
    assert [size(frozenset(letters)) for letters in ("ab", "abc", "a")] == [2, 3, 1]
    assert asked == [1, 2, 3, 1]
