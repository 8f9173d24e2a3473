"""What users' programs rely on, as a fact a line in tests/released/.

A recorded fact must stay true. With BFLY_RECORD=1 the tests add the new ones, and remove none.
"""

import os
from collections.abc import Iterable

from .programs import ROOT


def assert_kept(name: str, facts: Iterable[str]) -> None:
    path = ROOT / "tests/released" / f"{name}.txt"
    recorded, present = set(path.read_text().splitlines()), set(facts)
    assert present and not recorded - present, f"no longer true: {sorted(recorded - present)}"
    if os.environ.get("BFLY_RECORD"):
        path.write_text("".join(f"{fact}\n" for fact in sorted(present)))
    else:
        assert recorded
