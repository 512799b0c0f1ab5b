"""A player at SillyTavern with our extension, and an audit of every prompt that reaches the model."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect

from storysofar.demo.completions import simulated_recap
from tests.e2e.remote import reply
from tests.e2e.tavern import WAIT_MS
from tests.product import prose, text_in

LABEL = re.compile(r"\b(?:Turn|Reply)\d+\b")
FACTS = {
    "silver compass": "- ! Maren: lent Tobias her silver compass | heirloom, keepsake",
    "twelve crowns": "- Old Pell: owes twelve crowns <img src=x onerror=alert(1)> {{setvar::ran::yes}} <USER> | debt",
}

expect.set_options(timeout=WAIT_MS)


def write_recap(body):
    """Names the messages that it was shown, so that the audit can tell what a recap covers."""
    seen = text_in(body)
    story = seen.rpartition("</story_so_far>")[2]
    story = story if LABEL.search(story) else seen
    covered = " ".join(dict.fromkeys(LABEL.findall(story)))
    facts = "\n".join(fact for words, fact in FACTS.items() if words in story)
    scraps = re.search(r"\(Simulated\)([^<]{0,150})", simulated_recap(body))[1]
    return f"<recap>Covers {covered}. {LABEL.sub('', scraps)}\n<facts>\n{facts}\n</facts></recap>"


class Table:
    def __init__(self, tavern, server, model):
        self.tavern, self.page, self.server, self.model = tavern, tavern.page, server, model
        self.drawer, self.popup = self.page.locator("#storysofar"), self.page.locator("dialog[open]")
        self.turns = 0
        self.kept = ("Turn", "Reply")  # the kinds of message that the preset does not drop

    @contextmanager
    def in_drawer(self):
        toggle = self.page.locator("#extensions-settings-button > .drawer-toggle")
        toggle.dispatch_event("click")  # A toast may lie over it.
        if not self.drawer.locator(".inline-drawer-icon.up").count():
            self.drawer.locator(".inline-drawer-toggle").click()
        yield self.drawer
        if self.page.locator("#rm_extensions_block.openDrawer").count():
            toggle.dispatch_event("click")

    def press(self, name):
        self.drawer.get_by_role("button", name=name).first.click()

    def confirm(self):
        self.popup.locator(".popup-button-ok").click()
        expect(self.popup).to_have_count(0)

    def connect(self, address=None):
        with self.in_drawer() as drawer:
            if address:
                drawer.locator("input[inputmode=url]").fill(address)
            with self.page.context.expect_page() as opened:
                drawer.locator("button:has(.fa-plug)").click()
            with opened.value.expect_navigation():
                opened.value.click("main button.primary")
            opened.value.close()
            expect(drawer.locator(".fa-link-slash")).to_be_visible()

    def say(self, words=""):
        """Plays a turn, lets its folds finish, and returns the prompt's text."""
        self.turns += 1
        self.tavern.say(f"{prose(f'Turn{self.turns}', 60)} {words}".strip())
        self.server.settle()
        return self.sent

    def add_past(self, turns):
        """Writes turns into the chat without playing them, which is much quicker."""
        numbers = range(self.turns + 1, self.turns + turns + 1)
        texts = [text for number in numbers for text in (prose(f"Turn{number}", 60), reply(10_000 + number))]
        self.turns += turns
        script = """
            for (const [at, mes] of argument.entries()) {
                const is_user = at % 2 === 0, send_date = new Date().toISOString();
                st.chat.push({name: is_user ? st.name1 : st.name2, is_user, mes, send_date, extra: {}});
            }
            await st.saveChat();
            await st.reloadCurrentChat();
        """
        self.tavern.run(script, texts)

    def fold_a_past(self):
        self.add_past(9)
        self.play_until_folded()

    def play_until_folded(self, times=1):
        """Until the recaps in the prompt have changed that often."""
        before = self.recaps if self.model.prompts else []
        for _ in range(30):
            self.say()
            self.audit()
            times -= self.recaps != before
            before = self.recaps
            if not times:
                return
        raise AssertionError("the chat does not fold")

    @property
    def sent(self):
        return "\n".join(text for _, text in self.model.prompts[-1])

    @property
    def recaps(self):
        return re.findall(r"(?s)<story_so_far>.*?</story_so_far>", self.sent)

    @property
    def dialogs(self):
        return [dialog["id"] for dialog in self.server.call("GET", "/dialogs").json()["dialogs"]]

    @property
    def id(self):
        return self.tavern.run("return st.chatMetadata.storysofar.id")

    def audit(self):
        """Each message is there once and in order, or under a recap, and nothing else is. The newest are whole."""
        texts = self.tavern.run("return st.chat.filter(each => !each.is_system).map(each => each.mes)")[:-1]
        story = [found[0] for text in texts if (found := LABEL.match(text))]
        covered = set(LABEL.findall("".join(self.recaps)))
        rest = re.sub(r"(?s)<(story_so_far|recalled|pinned)\b.*?</\1>|(?<=\.) <summary>\w+", "", self.sent)
        verbatim = LABEL.findall(rest)
        assert verbatim == [label for label in story if label in verbatim]
        assert covered <= set(story)
        assert [label for label in story if label.startswith(self.kept) and label not in {*verbatim, *covered}] == []
        assert covered & set(verbatim) <= {"Turn1"}  # The opening is always sent.
        assert all(text in self.sent for text in texts[-2:])
