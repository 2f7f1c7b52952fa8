"""Lists the public API of the Rust crates, from the JSON that rustdoc has written in a folder.

It fails if a signature has a type that users cannot name, or one of a crate whose version is not promised.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from rust_types import Json, Speller, variant

PUBLIC = ["foldspar", "foldspar_serve"]
INNER = ["foldspar_core", "foldspar_cpu"]
STANDARD = {"core", "alloc", "std"}
PROMISED = {"half", "num_complex"}
# The private supertraits that keep users from implementing a trait.
SEALS = {"Sealed", "HasTrainer"}
# Which other traits the compiler implements, and what it calls them, changes between its versions.
AUTOMATIC = {"Send", "Sync"}
UNSTABLE = {"StructuralPartialEq", "TrivialClone"}

# An item's crate, modules and name where it is defined, and its kind. It is the same in every crate's JSON.
Origin = tuple[str, ...]


def is_hidden(item: Json) -> bool:
    return "doc(hidden)" in str(item["attrs"])


class Crate:
    def __init__(self, file: Path) -> None:
        self.json = json.loads(file.read_text())
        self.items: dict[int, Json] = {int(key): item for key, item in self.json["index"].items()}
        self.ids = {self.origin(key): key for key in self.items if str(key) in self.json["paths"]}

    def origin(self, key: int) -> Origin:
        summary = self.json["paths"].get(str(key), {"path": ["private", "item"], "kind": "unknown"})
        return (*summary["path"], summary["kind"])

    def shown(self, keys: list[int | None]) -> list[Json]:
        return [self.items[key] for key in keys if key in self.items and not is_hidden(self.items[key])]


class Api:
    """Every public path, and the item that it leads to."""

    def __init__(self, folder: Path) -> None:
        self.crates = {name: Crate(folder / f"{name}.json") for name in PUBLIC + INNER}
        roots = [(self.crates[name], self.crates[name].json["root"], name) for name in PUBLIC]
        found = [one for root in roots for one in self.walk(*root)]
        # An item is listed under the first of its paths, so those of the prelude come last.
        self.found = sorted(found, key=lambda one: ("::prelude::" in one[0], one[0].split("::")[:-1], one[0]))
        self.paths = {crate.origin(key): path for path, crate, key in reversed(self.found)}
        self.faults: set[str] = set()

    def walk(self, crate: Crate, module: int, prefix: str) -> Iterator[tuple[str, Crate, int]]:
        for item in crate.shown(crate.items[module]["inner"]["module"]["items"]):
            kind, inner = variant(item["inner"])
            home, key = self.defined(crate, inner["id"]) if kind == "use" else (crate, item["id"])
            if kind == "use" and inner["is_glob"]:
                yield from self.walk(home, key, prefix)
                continue
            path = f"{prefix}::{inner['name'] if kind == 'use' else item['name']}"
            yield path, home, key
            if kind == "module":
                yield from self.walk(home, key, path)

    def defined(self, crate: Crate, key: int) -> tuple[Crate, int]:
        origin = crate.origin(key)
        home = self.crates.get(origin[0], crate)
        return (home, home.ids[origin]) if key not in crate.items and origin in home.ids else (crate, key)

    def chained(self) -> set[str]:
        """The methods that a `Result<Tensor>` has too, through the prelude's hidden traits."""
        crate = self.crates["foldspar"]
        traits = [item["inner"]["trait"] for item in crate.items.values() if item["name"] == "Chain"]
        return {crate.items[key]["name"] for trait in traits for key in trait["items"]}

    def lines(self) -> Iterator[str]:
        chained = self.chained()
        for path, crate, key in self.found:
            origin = crate.origin(key)
            if key not in crate.items:
                yield f"use {origin[0]}::{origin[-2]} as {path}"
            elif self.paths[origin] != path:
                yield f"use {self.paths[origin]} as {path}"
            else:
                yield from Entry(self, crate, path, chained).lines(crate.items[key])


class Entry:
    """The lines of one item: its own, and those of its fields, variants, methods and traits."""

    def __init__(self, api: Api, crate: Crate, path: str, chained: set[str]) -> None:
        self.api, self.crate, self.path = api, crate, path
        self.chained = chained if path == "foldspar::Tensor" else set()
        self.spell = Speller(self.name_of)

    def name_of(self, key: int) -> str:
        origin = self.crate.origin(key)
        home, name = origin[0], origin[-2]
        if origin in self.api.paths:
            return self.api.paths[origin].rpartition("::")[2]
        if home in STANDARD and name in ("Error", "Result") and origin[1] != "result":
            return f"{origin[1]}::{name}"
        if origin[-1] == "trait" and name in SEALS:
            return "Sealed"
        if not self.is_known(key):
            self.api.faults.add(f"{self.path} has {'::'.join(origin[:-1])} in a signature")
        return name

    def is_known(self, key: int) -> bool:
        origin = self.crate.origin(key)
        return origin in self.api.paths or origin[0] in STANDARD | PROMISED

    def lines(self, item: Json) -> Iterator[str]:
        kind, inner = variant(item["inner"])
        yield self.heading(self.path, item)
        members: list[Json] = []
        if kind == "trait":
            members = self.crate.shown(inner["items"])
        elif kind == "struct" and "plain" in inner["kind"]:
            members = self.crate.shown(inner["kind"]["plain"]["fields"])
        elif kind == "enum":
            members = self.crate.shown(inner["variants"])
        lines = [self.heading(member["name"], member) for member in members]
        if kind in ("struct", "enum", "trait"):
            blocks = self.crate.shown(inner["implementations" if kind == "trait" else "impls"])
            lines += sorted(self.blocks([block["inner"]["impl"] for block in blocks], kind == "trait"))
        yield from (f"    {line}" for line in lines)

    def heading(self, name: str, item: Json) -> str:
        spell, (kind, inner) = self.spell, variant(item["inner"])
        open_ended = " #[non_exhaustive]" * ("non_exhaustive" in str(item["attrs"]))
        match kind:
            case "function":
                notes = " #[required]" * (not inner["has_body"]) + " #[chain]" * (name in self.chained)
                return spell.function(name, inner) + notes
            case "struct" | "variant":
                generics = spell.parameters(inner["generics"]) if kind == "struct" else ""
                return f"{kind} {name}{generics}{self.fields(inner['kind'])}{open_ended}"
            case "enum":
                return f"enum {name}{spell.parameters(inner['generics'])}{open_ended}"
            case "trait":
                bounds = f": {spell.bounds(inner['bounds'])}" if inner["bounds"] else ""
                keyword = "unsafe trait" if inner["is_unsafe"] else "trait"
                return f"{keyword} {name}{spell.parameters(inner['generics'])}{bounds}"
            case "struct_field":
                return f"field {name}: {spell.type(inner)}"
            case "constant" | "assoc_const":
                return f"const {name}: {spell.type(inner['type'])}"
            case "type_alias" | "assoc_type":
                value = f" = {spell.type(inner['type'])}" if inner["type"] else ""
                return f"type {name}{spell.parameters(inner['generics'])}{value}"
        return f"{kind} {name}"

    def fields(self, kind: Json) -> str:
        def field(key: int | None) -> str:
            shown = self.crate.shown([key])
            return self.spell.type(shown[0]["inner"]["struct_field"]) if shown else "_"

        match variant(kind):
            case "tuple", keys:
                return f"({', '.join(map(field, keys))})"
            case "struct", {"fields": keys}:
                return (
                    f" {{ {', '.join(self.crate.items[key]['name'] + ': ' + field(key) for key in keys)} }}"
                )
            case "plain", {"has_stripped_fields": private}:
                return " { .. }" if private else " {}"
        return ""

    def blocks(self, blocks: list[Json], of_trait: bool) -> Iterator[str]:
        plain: set[str] = set()
        for block in blocks:
            if block["trait"] is None:
                yield from self.methods(block)
            elif self.is_promised(block) and not (of_trait and self.is_for_own_type(block)):
                trait, target = self.spell.path(block["trait"]), self.spell.type(block["for"])
                if trait.isidentifier() and self.is_for_own_type(block) and not self.has_bounds(block):
                    plain.add(trait)
                else:
                    parameters = self.spell.parameters(block["generics"])
                    yield f"impl{parameters} {trait} for {target}{self.spell.where(block['generics'])}"
        if plain:
            yield f"is {', '.join(sorted(plain))}"

    def methods(self, block: Json) -> Iterator[str]:
        return (self.heading(item["name"], item) for item in self.crate.shown(block["items"]))

    def is_promised(self, block: Json) -> bool:
        """Whether users can rely on this implementation of a trait, and it does not follow from another."""
        if block["blanket_impl"] or block["is_negative"]:
            return False
        name = self.crate.origin(block["trait"]["id"])[-2]
        if block["is_synthetic"]:
            return name in AUTOMATIC
        return name not in UNSTABLE and all(map(self.is_known, ids_in([block["trait"], block["for"]])))

    def has_bounds(self, block: Json) -> bool:
        generics = block["generics"]
        return not block["is_synthetic"] and ":" in self.spell.parameters(generics) + self.spell.where(
            generics
        )

    def is_for_own_type(self, block: Json) -> bool:
        """Whether this crate defines the type, which then lists the implementation."""
        target = block["for"].get("resolved_path")
        return bool(target) and target["id"] in self.crate.items


def ids_in(value: Json) -> Iterator[int]:
    if isinstance(value, dict) and "id" in value:
        yield value["id"]
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from ids_in(part)


if __name__ == "__main__":
    api = Api(Path(sys.argv[1]))
    print("\n".join(api.lines()))
    sys.exit("\n".join(f"error: {fault}" for fault in sorted(api.faults)) or None)
