import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storysofar.memory.mask import mask

FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)} | {0x20: 0x3000}
PERSONAL = {
    "[email]": ["a.b+c@mail.example.co.uk", "13800138000@example.com", "o'neil@example.com", "josé@example.es"],
    "[phone]": [
        *["13800138000", "138 0013 8000", "138-0013-8000", "+86 138 0013 8000", "008613800138000"],
        *["(+86) 13800138000", "010-88886666", "(0571) 8888 6666", "400-820-8820", "+852 2123 4567"],
        *["+1 (415) 555-0132", "415.555.0132", "1-800-555-0199", "+14155550132", "+44 (0)20 7946 0958"],
        *["020 7946 0958", "07700 900123", "+33 6 39 98 12 34", "06 39 98 12 34", "0044 20 7946 0958"],
    ],
    "[card]": ["4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005"],
    "[id]": ["11010519491231002X", "11010519491231002x", "110105 19491231 0021"],
}
CASES = [(label, value) for label, values in PERSONAL.items() for value in values]


@pytest.mark.parametrize(("label", "value"), CASES)
def test_personal_data_is_masked_in_any_surroundings(label, value):
    for frame in ("{}", "Use {}.", "我的是{}请记下，谢谢１次", "{0},{0}", "On 2027-01-01 {} 12:30"):
        for spelling in (value, value.translate(FULL_WIDTH)):
            assert mask(frame.format(spelling)) == frame.format(label)


@pytest.mark.parametrize(
    "text",
    [
        *["2027-01-01 12:30:45+08:00", "01-02-2027 1230", "01.02.2027", "2027年1月1日", "20270101", "1999-2027"],
        *["2024 2025 2026 2027", "$1,299.00", "¥13800138000", "13800138000元", "+1000000.00", "3.14159265358"],
        *["order 13800138000", "Order no. 4111111111111111", "订单号：13800138000", "ORD-2027-13800138000"],
        *["112-1234567-1234567", "202701011234567890", "SF13800138000", "4111111111111112", "1798779856960"],
        *["192.168.100.1", "lodash@4.17.21", "@maren", "call me on 2027-01-01", "phone 2027", "1 000 000 000"],
        *["tracking number is: 13800138000", "room 01 234 567", "part 01234 5678 9012"],
    ],
)
def test_dates_prices_and_order_numbers_stay(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("My phone number is 4155550132", "My phone number is [phone]"),
        ("电话：88886666", "电话：[phone]"),
        ("加vx13800138000", "加vx[phone]"),
        ("4111 1111 1111 1111 12/27", "[card] 12/27"),
        ("4000 4111 1111 1111 1111", "4000 [card]"),
        ("卡号6200 0000 0000 0000 000", "卡号[card]"),
        ("13800138000 13900139000", "[phone] [phone]"),
    ],
)
def test_the_neighbouring_words_decide(text, expected):
    assert mask(text) == expected


@pytest.mark.parametrize("unit", ["1", "a", "a.", "a@", "a'", "(", "1 "])
def test_a_long_run_comes_back_whole(unit):
    assert mask(unit * 30_000) == unit * 30_000


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.text("灯塔，。！\n", min_size=1), st.sampled_from(CASES))))
def test_only_the_personal_data_changes(pieces):
    masked = "".join(words + label for words, (label, _) in pieces)
    assert mask("".join(words + value for words, (_, value) in pieces)) == masked == mask(masked)
