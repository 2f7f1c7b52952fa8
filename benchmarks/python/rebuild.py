"""The time of a user's debug build after a one-line change, in a new crate with the README's example.

An argument names the folder of the `foldspar` crate, if it is not this checkout's.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from common import BENCHMARKS, print_table, processor, verdict

ROOT = BENCHMARKS.parent
GOAL_SECONDS = 3
CHANGES = 5


def cargo(crate: Path, *words: str | Path) -> float:
    """Runs Cargo in `crate`, and returns the seconds that it took."""
    environment = {"CARGO_TARGET_DIR": str(ROOT / "target/rebuild")} | os.environ
    start = perf_counter()
    subprocess.run(["cargo", "--quiet", *words], cwd=crate, env=environment, check=True)
    return perf_counter() - start


def rebuild(crate: Path, code: str, change: int) -> float:
    """The seconds of a build in which `main` has a line that it has not had before."""
    line = f'println!("{{}}", Tensor::ones([{change}])?.sum()?);'
    (crate / "src/main.rs").write_text(code.replace("    Ok(())", f"    {line}\n    Ok(())"))
    return cargo(crate, "build")


def main() -> None:
    code = re.findall(r"```rust\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
    assert "    Ok(())" in code
    with tempfile.TemporaryDirectory() as folder:
        crate = Path(folder)
        cargo(crate, "init", "--name=example", "--vcs=none")
        cargo(
            crate,
            "add",
            "foldspar",
            "--path",
            Path(sys.argv[1] if sys.argv[1:] else ROOT / "crates/foldspar").resolve(),
        )
        _, *times = (rebuild(crate, code, change) for change in range(CHANGES + 1))
    median = statistics.median(times)
    print(f"{processor()}\n")
    row = [f"{seconds:.2f}" for seconds in (median, min(times), max(times))]
    print_table(["debug build", "median s", "least s", "most s"], [["after a one-line change", *row]])
    print(f"under {GOAL_SECONDS} s: {verdict(median < GOAL_SECONDS)}")


if __name__ == "__main__":
    main()
