"""Lists the flags of the `foldspar` command, from its help, and the server's routes, from their table."""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROUTES = Path(__file__).resolve().parents[2] / "crates/foldspar-serve/src/http/routes.rs"


def flags(program: str, *words: str) -> Iterator[str]:
    text = subprocess.check_output([program, *words, "-h"], text=True)
    commands, _, rest = text.partition("\nArguments:" if "\nArguments:" in text else "\nOptions:")
    yield re.findall(r"^Usage: (.*)", text, re.MULTILINE)[0]
    # A flag's description is on its line or below it, and ends with its default and its values.
    for flag, description in re.findall(r"^ {2,6}([-<\[]\S*(?: \S+)*)((?:.|\n {8,})*)", rest, re.MULTILINE):
        yield " ".join(["   ", flag, *re.findall(r"\[(?:default|env|possible values): .*?\]", description)])
    for command in re.findall(r"^  (\w+)", commands.partition("\nCommands:")[2], re.MULTILINE):
        if command != "help":
            yield from flags(program, *words, command)


def routes() -> Iterator[str]:
    code = ROUTES.read_text()
    models = re.findall(r'"(.*?)"', re.findall(r"for model in \[(.*?)\]", code)[0])
    found = re.findall(r'\.route\(\s*(?:model|(?:&format!\()?"(.*?)"\)?),\s*(\w+)\(', code)
    if len(found) != code.count(".route("):
        sys.exit(f"error: {ROUTES.name} has a route in a form that {Path(__file__).name} cannot read")
    for path, method in found:
        paths = {(path or "{model}").replace("{model}", model) for model in models}
        yield from (f"{method.upper()} {one}" for one in paths)


if __name__ == "__main__":
    print(*flags(sys.argv[1]), "", *sorted(routes(), key=lambda route: route.split()[::-1]), sep="\n")
