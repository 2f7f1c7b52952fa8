"""Lists the public API of the Python package, from its sources and stubs, so that nothing need be built."""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeGuard

SOURCES = Path(__file__).resolve().parents[2] / "bindings/python/python"
SCHEMAS = SOURCES.parents[2] / "crates/foldspar/src/aten/schemas.txt"


def is_public(name: str) -> bool:
    return not name.startswith("_") or (name.endswith("__") and name not in ("__all__", "__slots__"))


def bindings(body: list[ast.stmt]) -> dict[str, list[ast.stmt]]:
    """The statements that define each name. A function has one for each overload."""
    found: dict[str, list[ast.stmt]] = {}
    for node in body:
        for name in defined(node):
            found.setdefault(name, []).append(node)
    return found


def defined(node: ast.stmt) -> list[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Assign(targets=targets):
            return [part.id for target in targets for part in ast.walk(target) if is_stored_name(part)]
    return []


def is_stored_name(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def source(module: str) -> Path | None:
    path = SOURCES.joinpath(*module.split("."))
    files = path.with_suffix(".pyi"), path.with_suffix(".py"), path / "__init__.py"
    return next((file for file in files if file.exists()), None)


class Module:
    def __init__(self, name: str) -> None:
        self.name, file = name, source(name)
        assert file, name
        self.package = name if file.stem == "__init__" else name.rpartition(".")[0]
        body = ast.parse(file.read_text()).body
        self.own = bindings(body)
        # The module and the name that each imported name comes from.
        self.imported: dict[str, tuple[str, str]] = {}
        self.exports = set(filter(is_public, self.own))
        for node in body:
            if isinstance(node, ast.ImportFrom):
                self.take(node)
        match self.own.get("__all__"):
            case [ast.Assign(value=names)]:
                self.exports = set(ast.literal_eval(names))

    def take(self, node: ast.ImportFrom) -> None:
        parents = self.package.split(".")[: self.package.count(".") + 2 - node.level] if node.level else []
        origin = ".".join(filter(None, [*parents, node.module]))
        for alias in node.names:
            names = load(origin).exports if alias.name == "*" else [alias.asname or alias.name]
            for name in names:
                self.imported[name] = origin, name if alias.name == "*" else alias.name
                # As for type checkers, `import x as x` exports a name.
                if alias.name in ("*", alias.asname) and is_public(name):
                    self.exports.add(name)

    def lines(self) -> Iterator[str]:
        for name in sorted(self.exports):
            yield from self.describe(name, f"{self.name}.{name}")

    def describe(self, name: str, path: str) -> Iterator[str]:
        if name in self.own:
            yield from self.statements(self.own[name], path)
            return
        origin, name = self.imported.get(name, ("", name))
        if source(f"{origin}.{name}"):
            yield from load(f"{origin}.{name}").lines()
        else:
            yield from load(origin).describe(name, path) if origin and source(origin) else [path]

    def statements(self, nodes: list[ast.stmt], path: str) -> Iterator[str]:
        for node in nodes:
            match node:
                case ast.FunctionDef():
                    yield signature(node, path)
                case ast.ClassDef():
                    bases = [plain(base) for base in node.bases if not self.mixin(base)]
                    yield f"class {path}" + (f"({', '.join(bases)})" if bases else "")
                    for _, lines in sorted(self.members(node).items()):
                        yield from (f"    {line}" for line in lines)
                case ast.AnnAssign():
                    yield f"{path}: {plain(node.annotation)}"
                case ast.Assign(value=ast.Attribute(value=ast.Name(id=module), attr=name)) if (
                    module in self.imported and source(target := ".".join(self.imported[module]))
                ):
                    yield from load(target).describe(name, path)
                case _:
                    yield path

    def mixin(self, base: ast.expr) -> tuple["Module", str] | None:
        """Where `base` is defined, if it only holds some of a class's members and users cannot name it."""
        first, _, name = ast.unparse(base).partition(".")
        if first in self.own:
            return None if first in self.exports else (self, first)
        origin, imported = self.imported.get(first, ("", ""))
        module, name = (f"{origin}.{imported}", name) if name else (origin, imported)
        return (load(module), name) if "._" in module and source(module) else None

    def members(self, node: ast.ClassDef) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for module, name in filter(None, map(self.mixin, reversed(node.bases))):
            parent = module.own[name][0]
            assert isinstance(parent, ast.ClassDef), name
            found |= module.members(parent)
        own = bindings(node.body)
        return found | {name: list(self.statements(own[name], name)) for name in filter(is_public, own)}


load = functools.cache(Module)


def plain(node: ast.AST) -> str:
    """The code of `node`, without the prefixes that only keep a module's names apart."""
    return re.sub(r"\b(builtins\.|_types\.|_(?=[A-Z]|bool|int|float|complex))", "", ast.unparse(node))


def signature(function: ast.FunctionDef, path: str) -> str:
    kinds = [ast.unparse(one).rpartition(".")[2] for one in function.decorator_list]
    kind = next((one for one in kinds if one in ("property", "setter", "staticmethod", "classmethod")), "def")
    returns = f" -> {plain(function.returns)}" if function.returns else ""
    return f"{kind} {path}({plain(function.args)}){returns}"


def operators() -> Iterator[str]:
    for name in sorted(re.findall(r"^\S+ (\w+\.\w+)\(", SCHEMAS.read_text(), re.MULTILINE)):
        yield f"foldspar.ops.aten.{name}"


if __name__ == "__main__":
    print(*load("foldspar").lines(), *operators(), sep="\n")
