from storysofar.memory.tokens import memoised


def test_results_are_forgotten_once_their_sizes_add_up_to_the_limit():
    computed = []
    letters = memoised(hash, most=10, size_of=len)(lambda word: computed.append(word) or list(word))
    for word in ("lamp", "lamp", "lighthouse", "rope", "lamp"):
        letters(word)
    assert computed == ["lamp", "lighthouse", "rope", "lamp"]
