"""Copies a compilation database, keeping one way of compiling each file.

clang-tidy checks a file once for each entry, and the kernels have one for each instruction set.
Only the vector headers differ between those, so one file that includes them keeps all its entries.
"""

import json
import sys
from pathlib import Path

EVERY_WAY = "core/cpu/kernels/rows.c"


def main() -> None:
    source, target = map(Path, sys.argv[1:])
    chosen: dict[str, object] = {}
    for entry in json.loads(source.read_text()):
        key = entry["output"] if entry["file"].endswith(EVERY_WAY) else entry["file"]
        chosen.setdefault(key, entry)
    target.parent.mkdir(exist_ok=True)
    target.write_text(json.dumps(list(chosen.values())))


if __name__ == "__main__":
    main()
