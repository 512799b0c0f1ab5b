"""Replays agents' chats with a small budget, and checks every outgoing prompt with DeepSeek's own renderer.

    python -m benchmarks.agents DATA_FOLDER

The provider is simulated. benchmarks/README.md describes the data and the method.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.data import data_set
from benchmarks.embedded import embedded
from storysofar.config.settings import Settings
from storysofar.demo.provider import StandIn
from tests.renderer import tally

Json = dict[str, Any]


def tools_of(chats: Sequence[Json]) -> list[Json]:
    """The recordings have no definitions, so each tool that they call gets a bare one."""
    calls = (call for chat in chats for message in chat["messages"] for call in message.get("tool_calls") or ())
    names = sorted({call["function"]["name"] for call in calls})
    return [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in names]


def replay(chats: Sequence[Json], budget: int, recall: int) -> Counter[str]:
    counts, fields = (
        Counter({"refused by the renderer": 0}),
        {"tools": tools_of(chats), "thinking": {"type": "disabled"}},
    )
    with StandIn() as provider:
        settings = Settings(api_base=provider.url, api_key=provider.key, budget_tokens=budget, recall_tokens=recall)
        with embedded(settings) as product:
            for chat in chats:
                messages = chat["messages"]
                for at in (at for at, message in enumerate(messages) if message["role"] == "assistant"):
                    provider.reply = lambda body, reply=messages[at]: reply  # type: ignore[misc]
                    product.post("/v1/chat/completions", {"messages": messages[:at], **fields})
                    # What is recalled is joined to the front of the user's message.
                    sent, newest = provider.chat_calls[-1]["messages"][-1], messages[at - 1]
                    counts["newest message changed"] += not sent["content"].endswith(newest["content"])
                    product.settle()
                counts.update(tally([call.body for call in provider.calls]))
                provider.calls.clear()
            counts["failed folds"] = product.failed_folds
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds tau_airline.jsonl.gz")
    parser.add_argument("--budget", type=int, default=1200)
    parser.add_argument("--recall", type=int, default=1500, help="tokens; 0 turns recall off")
    arguments = parser.parse_args()
    chats = data_set(arguments.folder, "tau_airline")
    print(f"{len(chats):>6,}  chats")
    for name, count in sorted(replay(chats, arguments.budget, arguments.recall).items()):
        print(f"{count:>6,}  {name}")


if __name__ == "__main__":
    main()
