import pytest

from storysofar.caches import dialogs
from storysofar.caches.recent import Recent
from tests.product import said


def test_images_count_by_their_bytes(product, monkeypatch):
    monkeypatch.setattr(dialogs, "CAPACITY_BYTES", 1_000_000)
    server, reads = product(), []
    for number in range(8):
        photo = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{str(number) * 200_000}"}}
        messages = [said("user", "Hello"), said("assistant", "Hello."), said("user", [photo])]
        server.proxy(messages, {"X-Storysofar-Dialog": str(number)})
    monkeypatch.setattr(dialogs, "read_dialog", lambda connection, pk, known: reads.append(pk))
    held = [number for number in range(8) if server.service.chats.cache.by_id("owner", str(number))]
    assert 7 in held and len(held) < 5


def test_tool_definitions_count_too(product, monkeypatch):
    monkeypatch.setattr(dialogs, "CAPACITY_BYTES", 400_000)
    server = product()
    tools = [{"type": "function", "function": {"name": f"tool{n}", "description": "Looks. " * 40}} for n in range(100)]
    for number in range(6):
        server.chat("Hello.", str(number), params={"tools": tools})
    monkeypatch.setattr(dialogs, "read_dialog", lambda connection, pk, known: None)
    assert [number for number in range(6) if server.service.chats.cache.by_id("owner", str(number))] == [4, 5]


@pytest.mark.parametrize(("settings", "held"), [({"cache_mb": 1}, range(4, 12)), ({}, range(12))])
def test_the_chats_used_last_stay_at_hand_though_they_outgrow_the_setting(product, monkeypatch, settings, held):
    server = product(**settings)
    for number in range(12):
        photo = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{'A' * 300_000}"}}
        server.proxy([said("user", [photo])], {"X-Storysofar-Dialog": str(number)})
    monkeypatch.setattr(dialogs, "read_dialog", lambda connection, pk, known: None)
    assert [number for number in range(12) if server.service.chats.cache.by_id("owner", str(number))] == list(held)


def test_small_entries_fill_the_usual_size_and_a_huge_one_has_the_cache_to_itself():
    cache = Recent(len, usual_bytes=10, always=2, most_bytes=100)
    for key in range(8):
        cache.keep(key, "ab")
    assert list(cache) == [3, 4, 5, 6, 7]
    cache.keep("huge", "a" * 500)
    assert list(cache) == ["huge"]
