import re
from html import unescape
from urllib.parse import parse_qsl, urlsplit

import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po

from storysofar.memory.fold.policy import Cause
from storysofar.memory.provider_cache import Miss
from tests.dashboard.visitor import Visitor, at, folded
from web.dashboard.language import CATALOGUES

SOURCES = CATALOGUES.parent


def first(text):
    return text if isinstance(text, str) else text[0]


def test_the_catalogue_translates_every_string_with_its_placeholders_and_holds_no_other():
    methods = [("**.py", "python"), ("**.html", "jinja2")]
    used = {first(found[2]) for found in extract_from_dir(SOURCES, methods, {"**.html": {"silent": "false"}})}
    with (CATALOGUES / "zh.po").open("rb") as file:
        chinese = {first(entry.id): first(entry.string) for entry in read_po(file) if entry.id and not entry.fuzzy}
    assert used == set(chinese)
    assert [text for text in used if not re.search("[\u4e00-\u9fff]", chinese[text])] == ["AI"]
    marks = re.compile(r"%\(\w+\)s|%|</?\w+>|[A-Z]+_[A-Z_]+")
    assert [text for text in used if sorted(marks.findall(text)) != sorted(marks.findall(chinese[text]))] == []


def test_no_template_holds_words_outside_the_catalogue():
    templates = "".join(path.read_text("utf-8") for path in (SOURCES / "templates").iterdir())
    text = re.sub(r"<[^>]*>", " ", re.sub(r"(?s)\{%.*?%\}|\{\{.*?\}\}|\{#.*?#\}", " ", templates))
    assert set(re.findall(r"[A-Za-z][\w.]+", text)) == {"English", "DeepSeek", "platform.deepseek.com"}


def test_every_cause_of_a_version_or_a_miss_has_its_words(product):
    app = product()
    Visitor(app).read("/")
    dashboard = app.app
    with dashboard.test_request_context():
        words = dashboard.jinja_env.get_template("words.html").module
        assert [cause for cause in Cause if words.cause(cause) == cause] == []
        assert all("<strong>" in words.miss(miss) for miss in Miss)


@pytest.mark.parametrize(
    ("asked", "heading"),
    [("zh-CN,en;q=0.5", "三步"), ("ja,zh-TW;q=0.8", "三步"), ("en-GB,zh;q=0.9", "three steps"), ("", "three steps")],
)
def test_the_language_follows_the_browser(product, asked, heading):
    assert heading in Visitor(product(), asked).read("/")


def test_a_chosen_language_is_remembered_and_errors_are_in_it(product):
    visitor = Visitor(product())
    visitor.read("/?lang=zh")
    assert "找不到这个聊天" in visitor.get("/chats/none").text


def link(page, words):
    return unescape(re.search(rf'href="([^"]*)"[^>]*>{words}</a>', page)[1])


def test_a_link_that_switches_language_or_page_keeps_the_rest_of_the_query(product):
    app = product(access_key="the-owners-own-access-key")
    for number in range(26):
        app.chat("灯 & wick", f"id-{number}")
    visitor = Visitor(app)
    login = visitor.get("/chats?q=%E7%81%AF+%26&all=").location
    login = link(visitor.read(login), "中文")
    assert "访问密钥" in visitor.read(login)
    page = visitor.post(login, key="the-owners-own-access-key").text
    for words, query in (("下一页", {"page": "2"}), ("English", {"page": "2", "lang": "en"}), ("First", {"page": "1"})):
        address = link(page, words)
        assert dict(parse_qsl(urlsplit(address).query, True)) == {"q": "灯 &", "all": "", **query}
        page = visitor.read(address)


def test_the_language_is_switched_on_a_forms_answer_and_at_a_wrong_address(product):
    visitor = Visitor(folded(product()))
    for came_from, page in ((at("read") + "?q=a", at("read") + "?q=a&lang=zh"), (at("unpin"), at("") + "?lang=zh")):
        visitor.headers["Referer"] = f"http://localhost{came_from}"
        assert link(visitor.post(at("redo"), profile="general").text, "中文") == page
    assert "The story so far" in visitor.post(at("pin"), text=" ").text
    visitor.headers["Accept"] = "text/html"
    assert "页面" in visitor.get(link(visitor.get("/chast").text, "中文")).text
