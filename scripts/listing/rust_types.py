"""Spells the types and signatures of rustdoc's JSON as Rust."""

from collections.abc import Callable, Iterable
from typing import Any

Json = Any


def variant(value: Json) -> tuple[str, Json]:
    """The name and content of one of rustdoc's enums."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(parts: Iterable[str]) -> str:
    text = ", ".join(parts)
    return f"<{text}>" if text else ""


class Speller:
    """`name_of` gives the name to print for an item's id."""

    def __init__(self, name_of: Callable[[int], str]) -> None:
        self.name_of = name_of

    def type(self, value: Json) -> str:
        match variant(value):
            case "resolved_path", path:
                return self.path(path)
            case "generic" | "primitive", name:
                return name
            case "borrowed_ref", {"lifetime": lifetime, "is_mutable": mutable, "type": inner}:
                return f"&{f'{lifetime} ' if lifetime else ''}{'mut ' * mutable}{self.type(inner)}"
            case "raw_pointer", {"is_mutable": mutable, "type": inner}:
                return f"*{'mut' if mutable else 'const'} {self.type(inner)}"
            case "slice", inner:
                return f"[{self.type(inner)}]"
            case "array", {"type": inner, "len": length}:
                return f"[{self.type(inner)}; {length}]"
            case "tuple", parts:
                return f"({', '.join(map(self.type, parts))}{',' * (len(parts) == 1)})"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", {"traits": traits, "lifetime": lifetime}:
                names = [self.path(one["trait"]) for one in traits] + [lifetime] * bool(lifetime)
                return "dyn " + " + ".join(names)
            case "qualified_path", {"self_type": owner, "name": name}:
                return f"{self.type(owner)}::{name}"
            case "function_pointer", function:
                inputs = [self.type(given) for _, given in function["sig"]["inputs"]]
                return f"{header(function)}fn({', '.join(inputs)}){self.returns(function['sig']['output'])}"
        raise ValueError(f"an unknown kind of type: {value}")

    def path(self, path: Json) -> str:
        name = self.name_of(path["id"])
        match variant(path["args"] or "none"):
            case "angle_bracketed", {"args": args, "constraints": constraints}:
                return name + angled([*map(self.argument, args), *map(self.constraint, constraints)])
            case "parenthesized", {"inputs": inputs, "output": output}:
                return f"{name}({', '.join(map(self.type, inputs))}){self.returns(output)}"
        return name

    def argument(self, argument: Json) -> str:
        kind, value = variant(argument)
        return self.type(value) if kind == "type" else value["expr"] if kind == "const" else value

    def constraint(self, constraint: Json) -> str:
        kind, value = variant(constraint["binding"])
        return constraint["name"] + (
            f" = {self.type(value['type'])}" if kind == "equality" else f": {self.bounds(value)}"
        )

    def bounds(self, bounds: Json) -> str:
        return " + ".join(map(self.bound, bounds))

    def bound(self, bound: Json) -> str:
        match variant(bound):
            case "trait_bound", {"trait": trait, "modifier": modifier}:
                return "?" * (modifier == "maybe") + self.path(trait)
            case "use", captured:
                return f"use<{', '.join(variant(one)[1] for one in captured)}>"
            case _, lifetime:
                return lifetime

    def parameters(self, generics: Json) -> str:
        return angled(filter(None, map(self.parameter, generics["params"])))

    def parameter(self, parameter: Json) -> str:
        name = parameter["name"]
        match variant(parameter["kind"]):
            case "type", {"is_synthetic": True}:
                return ""
            case "type", {"bounds": bounds, "default": default}:
                bounded = f"{name}: {self.bounds(bounds)}" if bounds else name
                return f"{bounded} = {self.type(default)}" if default else bounded
            case "const", {"type": kind, "default": default}:
                return f"const {name}: {self.type(kind)}" + (f" = {default}" if default else "")
        return name

    def where(self, generics: Json) -> str:
        bounded = filter(None, (clause.get("bound_predicate") for clause in generics["where_predicates"]))
        text = ", ".join(f"{self.type(one['type'])}: {self.bounds(one['bounds'])}" for one in bounded)
        return f" where {text}" if text else ""

    def returns(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def function(self, name: str, function: Json) -> str:
        generics, signature = function["generics"], function["sig"]
        inputs = ", ".join(self.input(*given) for given in signature["inputs"])
        after = self.returns(signature["output"]) + self.where(generics)
        return f"{header(function)}fn {name}{self.parameters(generics)}({inputs}){after}"

    def input(self, name: str, kind: Json) -> str:
        text = self.type(kind)
        return (
            text.removesuffix("Self") + name
            if name == "self" and text.endswith("Self")
            else f"{name}: {text}"
        )


def header(function: Json) -> str:
    flags = function["header"]
    words = [word for word in ("const", "async", "unsafe") if flags[f"is_{word}"]]
    abi = variant(flags["abi"])[0]
    return "".join(f"{word} " for word in words) + (f'extern "{abi}" ' if abi != "Rust" else "")
