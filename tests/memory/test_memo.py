from storysofar.memory.recognise.lines import line_of
from storysofar.memory.tokens import count_tokens, memoised


def test_results_are_forgotten_once_their_sizes_add_up_to_the_limit():
    computed = []
    letters = memoised(hash, most=10, size_of=len)(lambda word: computed.append(word) or list(word))
    for word in ("lamp", "lamp", "lighthouse", "rope", "lamp"):
        letters(word)
    assert computed == ["lamp", "lighthouse", "rope", "lamp"]


def test_texts_that_python_stores_as_the_same_bytes_are_told_apart():
    assert (count_tokens("好"), count_tokens("}Y")) == (1, 2)
    assert (line_of("潮").size, line_of("no").size) == (1, 2)
