"""What the end-to-end tests are written with. `conftest.py` hands out the objects and shows them in use."""

import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

CHECKOUT = Path(__file__).resolve().parents[3]
PATIENCE_SECONDS = 120

# A connector's options and its `plugin_name`. Change one with `block | {"option": value}`; None leaves it out.
Block = dict[str, Any]
Row = dict[str, Any]

T = TypeVar("T")


def unique(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


def wait_for(condition: Callable[[], T], what: str = "a condition", every: float = 0.05) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}"
        time.sleep(every)
    return value
