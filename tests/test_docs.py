import re
import sys
from pathlib import Path

import pytest

from docs.generate import pages
from storysofar.config.settings import Settings, variable_name

ROOT = Path(__file__).parents[1]
MANUAL = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/**/*.md")]


@pytest.mark.skipif(sys.platform == "win32", reason="the default web server differs on Windows")
def test_the_reference_pages_are_what_the_code_says():
    outdated = [page.name for page, text in pages().items() if page.read_text(encoding="utf-8") != text]
    assert outdated == [], "run `python -m docs.generate`"


def test_every_link_and_setting_in_the_manual_exists():
    settings = {*map(variable_name, Settings.model_fields), "STORYSOFAR_ENV_FILE"}
    for page in MANUAL:
        text = page.read_text(encoding="utf-8")
        links = re.findall(r"\]\((?!http|#)([^)#]+)", text)
        assert [link for link in links if not (page.parent / link).exists()] == [], page.name
        assert set(re.findall(r"\bSTORYSOFAR_[A-Z_]+", text)) <= settings, page.name
