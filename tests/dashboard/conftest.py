import pytest
from flask import Flask
from jinja2 import FileSystemBytecodeCache


@pytest.fixture(autouse=True)
def _compile_templates_once(tmp_path_factory, monkeypatch):
    """Every test builds its own app, and compiling the templates would be most of its time."""
    monkeypatch.setattr(
        Flask, "jinja_options", {"bytecode_cache": FileSystemBytecodeCache(tmp_path_factory.getbasetemp())}
    )
