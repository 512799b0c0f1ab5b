"""Drives SillyTavern's own page in Chromium."""

import json
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.e2e.programs import path_from, serving
from tests.servers import free_port, wait_until

# With these, SillyTavern fetches nothing by itself.
CONFIG = {
    "browserLaunch": {"enabled": False},
    "whitelistDockerHosts": False,
    "enableDownloadableTokenizers": False,
    "enableServerPluginsAutoUpdate": False,
    "extensions": {"autoUpdate": False, "models": {"autoDownload": False}},
    "thumbnails": {"enabled": False},
    "logging": {"minLogLevel": 2},
}
LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
WAIT_MS = 60_000
MODELS = {"deepseek": "deepseek-flash", "claude": "claude-sonnet-4-5"}


class Tavern:
    def __init__(self, page, data):
        self.page, self.data = page, data

    def reload(self):
        self.run("await (await import('/script.js')).saveSettings()")
        self.page.reload()
        self.await_ready()

    def await_ready(self):
        self.page.wait_for_function("window.SillyTavern")
        self.run("await new Promise(done => st.eventSource.on('app_ready', done))")

    def run(self, script, argument=None):
        """`script` is a function body that sees SillyTavern's context as `st`, and `argument`."""
        return self.page.evaluate(f"async argument => {{ const st = SillyTavern.getContext(); {script} }}", argument)

    def command(self, text):
        self.run("await st.executeSlashCommandsWithOptions(argument)", text)

    def connect(self, source, url, screenshot=None):
        """Fills in the fields as docs/sillytavern.md says."""
        page = self.page
        page.click("#sys-settings-button .drawer-toggle")
        page.select_option("#main_api", "openai")
        page.select_option("#chat_completion_source", source)
        if source == "custom":
            page.fill("#custom_api_url_text", url)
            page.fill("#custom_model_id", "deepseek-flash")
        else:
            page.click(".inline-drawer:has(#openai_reverse_proxy) .inline-drawer-toggle")
            page.fill("#openai_reverse_proxy", url)
        if source == "claude":
            page.fill("#openai_proxy_access_key", "anything")
        page.click("#api_button_openai")
        if source == "deepseek":
            page.click("dialog[open] .popup-button-ok")  # "Connecting to proxy"
        if source != "custom":
            page.select_option(f"#model_{source}_select", MODELS[source])
        status = "Key saved" if source == "claude" else "Valid"
        expect(page.locator("#openai_api .online_status_text")).to_contain_text(status, timeout=WAIT_MS)
        if source == "claude":
            # The question comes with the first message on this source, which checks no status.
            hashed = "(await import('/scripts/utils.js')).getStringHash(argument)"
            self.run(f"st.accountStorage.setItem('Proxy_SkipConfirm_' + {hashed}, 'true')", url)
        if screenshot:
            screenshot(page)
        page.click("#sys-settings-button .drawer-toggle")
        self.run("$('#stream_toggle').prop('checked', true).trigger('change')")

    def use_source(self, source, url):
        """Points a source at `url`, without streaming. `text` is Text Completion."""
        script = """
            const [source, url] = argument;
            const set = (id, value) => $(id).val(value).trigger('input').trigger('change');
            const {getStringHash} = await import('/scripts/utils.js');
            st.accountStorage.setItem('Proxy_SkipConfirm_' + getStringHash(url), 'true');
            st.chatCompletionSettings.stream_openai = st.textCompletionSettings.streaming = false;
            if (source === 'text') {
                set('#main_api', 'textgenerationwebui');
                set('#textgen_type', 'generic');
                set('#generic_api_url_text', url);
                $('#max_context_unlocked').prop('checked', true).trigger('change');
                set('#max_context', 100000);
            } else {
                set('#main_api', 'openai');
                set('#chat_completion_source', source);
                set(source === 'custom' ? '#custom_api_url_text' : '#openai_reverse_proxy', url);
                set('#custom_model_id', 'deepseek-flash');
                set('#openai_proxy_access_key', 'anything');
            }
        """
        self.run(script, [source, url])
        self.set_context(100_000)
        # Each of those changes cancels the connection's check a moment later.
        connect = """
            $('#api_button_' + st.mainApi).trigger('click');
            await new Promise(done => setTimeout(done, 1500));
            return SillyTavern.getContext().onlineStatus !== 'no_connection';
        """
        wait_until(lambda: self.run(connect))

    def add_regex(self, find, replace, of, min_depth):
        """A script that changes the prompt only, as presets bundle them. `of` is `user` or `assistant`."""
        script = {"scriptName": find, "findRegex": find, "replaceString": replace, "trimStrings": []}
        script |= {"placement": [1 if of == "user" else 2], "promptOnly": True, "minDepth": min_depth, "maxDepth": None}
        self.run("(st.extensionSettings.regex ??= []).push(argument)", script)

    def squash_history(self):
        """Stands in for the scripts that turn the whole prompt into one user message."""
        script = """
            st.eventSource.on(st.eventTypes.CHAT_COMPLETION_PROMPT_READY, ({chat}) => {
                const content = chat.map(message => `${message.role}: ${message.content}`).join('\\n\\n');
                chat.splice(0, chat.length, {role: 'user', content});
            });
        """
        self.run(script)

    def open_group(self, *names):
        """Its members answer each turn in this order."""
        script = """
            const members = argument.map(name => st.characters.find(one => one.name === name).avatar);
            const body = JSON.stringify({name: 'Crew', members, activation_strategy: 1});
            const response = await fetch('/api/groups/create', {method: 'POST', headers: st.getRequestHeaders(), body});
            const {id} = await response.json();
            await st.getCharacters();
            await (await import('/scripts/group-chats.js')).openGroupById(id);
        """
        self.run(script, names)
        self.page.wait_for_function("SillyTavern.getContext().chat.length > 0")

    def set_context(self, tokens):
        self.run("$('#oai_max_context_unlocked').prop('checked', true).trigger('input')")
        self.run("$('#openai_max_context').val(argument).trigger('input')", tokens)

    def use_preset(self, before, after):
        """Puts these (role, text) around the history in place of the stock prompts, with the card in a user message."""
        script = """
            const {promptManager, oai_settings} = await import('/scripts/openai.js');
            const add = ([role, content], at, side) => {
                const identifier = `${side}-${at}`;
                oai_settings.prompts.push({identifier, name: identifier, role, content, system_prompt: false});
                return {identifier, enabled: true};
            };
            const order = promptManager.getPromptOrderForCharacter(promptManager.activeCharacter);
            order.splice(0, order.length, ...argument[0].map((prompt, at) => add(prompt, at, 'before')),
                {identifier: 'charDescription', enabled: true},
                {identifier: 'chatHistory', enabled: true},
                ...argument[1].map((prompt, at) => add(prompt, at, 'after')));
            promptManager.getPromptById('charDescription').role = 'user';
            oai_settings.new_chat_prompt = '';
        """
        self.run(script, [before, after])

    def create_character(self, name, description, greeting):
        script = """
            const body = new FormData();
            for (const [field, value] of Object.entries(argument)) body.append(field, value);
            const headers = st.getRequestHeaders({omitContentType: true});
            await fetch('/api/characters/create', {method: 'POST', headers, body});
            await st.getCharacters();
        """
        self.run(script, {"ch_name": name, "description": description, "first_mes": greeting})

    def open_chat(self, name="Seraphina"):
        """By default with the character that SillyTavern comes with."""
        select = "await st.selectCharacterById(st.characters.findIndex(one => one.name === argument))"
        # It does nothing while the last chat is still being saved.
        wait_until(lambda: self.run(select, name) or self.run("return st.name2") == name)
        self.page.wait_for_function("SillyTavern.getContext().chat.length > 0")

    def say(self, text):
        with self._generating():
            self.page.fill("#send_textarea", text)
            # The button does nothing while SillyTavern is still saving the last turn, and nothing shows that.
            wait_until(lambda: self.run("return !$('#send_textarea').val() || void $('#send_but').click()"))

    def swipe(self):
        with self._generating():
            self.page.click(".last_mes .swipe_right")

    def edit(self, number, text):
        message = self.page.locator(f'.mes[mesid="{number}"]')
        message.locator(".mes_edit").click()
        self.page.fill("#curEditTextarea", text)
        message.locator(".mes_edit_done").click()
        self.page.wait_for_function(
            "([at, text]) => SillyTavern.getContext().chat[at].mes === text", arg=[number, text]
        )

    def export(self):
        """The file that "Export JSONL chat file" gives."""
        script = """
            await st.saveChat();
            const avatar_url = st.characters[st.characterId].avatar, file = st.getCurrentChatId() + '.jsonl';
            const body = JSON.stringify({is_group: false, avatar_url, file, exportfilename: file, format: 'jsonl'});
            const response = await fetch('/api/chats/export', {method: 'POST', headers: st.getRequestHeaders(), body});
            return (await response.json()).result;
        """
        return self.run(script)

    @property
    def texts(self):
        return self.run("return st.chat.map(message => message.mes)")

    @contextmanager
    def _generating(self):
        self.run(
            "window.ended = false; st.eventSource.once(st.eventTypes.CHARACTER_MESSAGE_RENDERED, () => ended = true)"
        )
        yield
        self.page.wait_for_function("ended && !document.body.dataset.generating && !document.body.dataset.swiping")


@contextmanager
def sillytavern(folder, locale="en-US", prepare=lambda data: None):
    """Yields its page, freshly installed. It saves to `folder`, and `prepare` runs before the page is loaded."""
    home, node, port = path_from("SILLYTAVERN_DIR"), path_from("NODE", "node"), free_port()
    chromium, url, data = path_from("CHROMIUM", "chromium"), f"http://127.0.0.1:{port}", folder / "tavern"
    (folder / "config.yaml").write_text(json.dumps(CONFIG))
    command = [node, "server.js", "--port", port, "--configPath", folder / "config.yaml", "--dataRoot", data]
    with serving(command, f"{url}/version", folder / "sillytavern.log", cwd=home), sync_playwright() as playwright:
        _change_defaults(data / "default-user" / "settings.json")
        prepare(data)
        browser = playwright.chromium.launch(executable_path=chromium, args=[LOOPBACK_ONLY])
        context = browser.new_context(viewport={"width": 1300, "height": 900}, locale=locale)
        context.set_default_timeout(WAIT_MS)
        tavern = Tavern(context.new_page(), data)
        tavern.page.goto(url)
        tavern.await_ready()
        yield tavern
        browser.close()


def _change_defaults(file):
    """Its default API is an online service, which the page would ask for its models."""
    settings = json.loads(file.read_bytes()) | {"firstRun": False, "main_api": "openai"}
    settings["power_user"]["reduced_motion"] = True
    file.write_text(json.dumps(settings))
