from storysofar.caches import dialogs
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
