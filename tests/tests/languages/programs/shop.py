"""A small WSGI application."""

import json
import re
from collections.abc import Callable

ORDERS = [{"id": n, "note": f"order {n} for user{n % 97}@example.com", "cents": n * 37 % 9973} for n in range(400)]


def totals() -> int:
    total = 0
    for _ in range(20):
        for order in ORDERS:
            total += len(order)
    return total


def redact() -> list[str]:
    return [re.sub(r"\w+@\w+", "someone", str(order["note"])) for order in ORDERS]


def render() -> bytes:
    return json.dumps(ORDERS, indent=1).encode()


def application(_: object, respond: Callable[[str, list[tuple[str, str]]], object]) -> list[bytes]:
    totals()
    redact()
    respond("200 OK", [("Content-Type", "application/json")])
    return [render()]
