from storysofar.memory.fold.policy import ends_of_huge, is_huge
from storysofar.memory.message import Message
from storysofar.memory.tokens import count_tokens
from tests.memory.sizes import sized


def test_a_file_of_usual_size_is_not_huge_but_a_long_log_is():
    assert not is_huge(sized(3000, "tool"))
    assert is_huge(sized(6000, "tool"))


def test_the_first_and_last_few_lines_of_a_log_are_kept_and_cost_little():
    lines = [f"step {number}: compiled module number {number} of the project, no errors" for number in range(500)]
    ends = ends_of_huge([Message.said("tool", "\n".join(lines))])
    assert all(line in ends for line in lines[:5] + lines[-5:])
    assert count_tokens(ends) < 300
