"""Why a file cannot be imported, and what its user can do about it."""

from enum import StrEnum

from storysofar.errors import BadInput

PRODUCTS = "SillyTavern, RisuAI, ChatGPT, Claude, DeepSeek, Open WebUI, Cherry Studio, ShareGPT"


class Remedy(StrEnum):
    """The dashboard has each of these in its user's language."""

    MEND = "Mend it, or export the chat again."
    UTF8 = "Save the file again as UTF-8."
    SPLIT = "Split the chat there."
    UNPACK = "Unpack it, and import the folder."
    DOWNLOAD = "Download conversations-000.zip from its link in this file, and import that."
    COMMAND = "Use `storysofar import` for it."


class BadFile(BadInput):
    def __init__(self, name: str, line: int | None, cause: str, remedy: Remedy = Remedy.MEND) -> None:
        place = f"{name}, line {line}" if line else name
        super().__init__(f"{place}: {cause}. {remedy}", "bad_file", 413 if remedy is Remedy.COMMAND else None)
        self.name, self.line, self.cause, self.remedy = name, line, cause, remedy


class NotJson(BadFile):
    pass


class UnknownFile(BadInput):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name}: this is an unknown kind of file. Import reads the JSON exports of {PRODUCTS}, "
            "OpenAI-style message lists and storysofar's own exports. 无法识别这种文件，请使用上述应用导出的 JSON。",
            "unknown_file",
        )
        self.name = name
