"""Prints the GPU benchmark's results."""

import json
from typing import Any

from columns import print_columns

# By size and workload, then by side.
Results = dict[tuple[str, str], dict[str, dict[str, Any]]]


def speed_ratio(sides: dict[str, dict[str, Any]]) -> float | None:
    peer, pistar = (sides.get(side, {}).get("seconds_per_step") for side in ("peer", "pistar"))
    return peer / pistar if peer and pistar else None


def number(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)


def as_json(card: str, results: Results) -> str:
    rows = [
        {"size": size, "workload": name, **sides, "speed_ratio": speed_ratio(sides)}
        for (size, name), sides in results.items()
        if sides
    ]
    return json.dumps({"card": card, "results": rows}, indent=2) + "\n"


def print_table(card: str, results: Results) -> None:
    rows = [["Size", "Workload", "Peer", "Micro-batch", "Peer, s a step", "pistar, s a step", "Speed"]]
    rows[0] += ["Peer, GB", "pistar, GB"]
    for (size, name), sides in results.items():
        peer, pistar = sides.get("peer", {}), sides.get("pistar", {})
        micro_batch = str(peer.get("micro_batch", "-")) + (
            ", checkpointing" if peer.get("checkpointing") else ""
        )
        seconds = [
            cost.get("error") or number(cost.get("seconds_per_step"), "{:.3f}") for cost in (peer, pistar)
        ]
        memory = [number(cost.get("peak_gb"), "{:.1f}") for cost in (peer, pistar)]
        ratio = number(speed_ratio(sides), "{:.2f}x")
        rows.append([size, name, peer.get("name", "-"), micro_batch, *seconds, ratio, *memory])
    print(f"On {card}")
    print_columns(rows)
