import re

from tests.dashboard.visitor import Visitor, field
from tests.stories.test_facts import LENT, OWES, chat  # noqa: F401

PAGE, CHANGE = "/story/facts/test", "/story/fact/test"


def test_a_fact_is_found_corrected_removed_and_brought_back_on_its_page(chat):  # noqa: F811
    visitor = Visitor(chat.server)
    page = visitor.read(f"{PAGE}?q=heirloom")
    assert LENT in page and OWES not in page and LENT not in visitor.read(f"{PAGE}?view=prompt")
    assert "I lend you my silver compass." in visitor.read(re.search(r'href="(/story/recap/[^"#]+)', page)[1])
    id = field(page, "fact")
    page = visitor.post(CHANGE, fact=id, subject="Ilya", text="<b>kept</b> it").text
    assert "&lt;b&gt;kept" in page and "<b>kept" not in page and "<b>kept</b> it" in chat.summary
    assert "Undo" in visitor.post(CHANGE, fact=id, removed="1").text and "kept" not in chat.summary
    visitor.post(CHANGE, fact=id, removed="0")
    assert "kept" in chat.summary and "kept" in visitor.get("/story/lorebook/test").text


def test_a_name_corrected_in_a_recap_is_offered_for_the_facts_too(chat):  # noqa: F811
    visitor = Visitor(chat.server)
    for text in ("Ilya rowed far.", "Elias rowed far."):
        page = visitor.post(f"/story/recap/{chat.do('GET', '/recaps')['recaps'][0]['id']}/test", text=text).text
    assert (field(page, "old"), field(page, "new")) == ("Ilya", "Elias")
    assert "Facts changed: 2" in visitor.post("/story/rename-in-facts/test", old="Ilya", new="Elias").text
    assert f"Elias: {OWES}" in chat.summary and "Ilya" not in chat.summary and LENT not in chat.summary
