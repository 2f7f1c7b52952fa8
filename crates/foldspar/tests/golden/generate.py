"""Regenerates the expected values in `values/` by running the files in `cases/` in PyTorch.

Usage: generate.py [FAMILY ...]
"""

import json
import runpy
import sys
from pathlib import Path

import recorder

HERE = Path(__file__).parent


def main() -> None:
    for family in sys.argv[1:] or sorted(path.stem for path in (HERE / "cases").glob("*.py")):
        recorder.start(family)
        runpy.run_path(str(HERE / "cases" / f"{family}.py"))
        lines = (json.dumps(case, separators=(",", ":")) + "\n" for case in recorder.recorded)
        (HERE / "values" / f"{family}.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
