"""Chat turns that are sure to end in a fold."""

import uuid

import requests

LONG = "The ferry leaves Saltmarsh at dawn, and Ilya has promised to bring the green lantern back. " * 8


def fold(url, key=None):
    """Holds a short chat, asks for a fold, and returns the dialog's id."""
    dialog, headers = uuid.uuid4().hex[:8], {"Authorization": f"Bearer {key}"}
    for turn in range(3):
        body = {"dialog_id": dialog, "message": f"{turn}. {LONG}"}
        requests.post(f"{url}/chat", json=body, headers=headers, timeout=60).raise_for_status()
    job = requests.post(f"{url}/dialog/{dialog}/summary", json={"mode": "incremental"}, headers=headers, timeout=60)
    assert job.status_code == 202, job.text
    return dialog


def versions(url, dialog, key=None):
    headers = {"Authorization": f"Bearer {key}"}
    return requests.get(f"{url}/dialog/{dialog}/summaries", headers=headers, timeout=60).json()["versions"]
