"""Writes the schemas and the type stubs of the operators in the table, from those of the installed PyTorch.

Run it after a change to the table, with foldspar installed, and then install foldspar again.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import torch

from foldspar import Tensor, _functions, _methods, _native, _types

ROOT = Path(__file__).resolve().parent.parent
SCHEMAS = ROOT.parent.parent / "crates/foldspar/src/aten/schemas.txt"
NAMESPACES = "fft", "linalg", "special"
# PyTorch's function of this name is a wrapper with other arguments.
WRAPPED = {"stft"}
HEADER = """\
# Written by tools/generate.py.
# mypy: disable-error-code="overload-cannot-match, overload-overlap, misc"
from builtins import bool as _bool, complex as _complex, float as _float, int as _int
from collections.abc import Sequence as _Sequence
from typing import Any as _Any, overload as _overload

from . import _random, _types
from ._native import Tensor as _Tensor

"""
HINTS = {
    "Tensor": "_Tensor",
    "int": "_int",
    "float": "_float",
    "bool": "_bool",
    "Scalar": "_complex",
    "str": "str",
    "ScalarType": "_types.dtype",
    "Device": "_types.Place",
    "Generator": "_random.Generator",
    "Layout": "_types.layout",
    "MemoryFormat": "_types.memory_format",
}


@dataclass
class Overload:
    name: str
    overload: str
    # Such as `int[2]? stride=None`, and `*` before the keywords.
    parameters: list[str]
    results: list[Any]

    @property
    def is_public(self) -> bool:
        has_out = any(re.search(r" out\b", parameter) for parameter in self.parameters)
        return not (self.name.startswith("_") or has_out or self.name in WRAPPED)

    @property
    def is_function(self) -> bool:
        prefix, _, rest = self.name.partition("_")
        found = (
            getattr(getattr(torch, prefix), rest, None)
            if prefix in NAMESPACES
            else getattr(torch, self.name, None)
        )
        return self.is_public and callable(found) and not isinstance(found, type)

    @property
    def is_method(self) -> bool:
        has_self = "Tensor self" in self.parameters
        return self.is_public and has_self and callable(getattr(torch.Tensor, self.name, None))

    def line(self) -> str:
        uses = "f" * self.is_function + "m" * self.is_method or "-"
        is_list = [str(result.type) for result in self.results] == ["List[Tensor]"]
        fields = " ".join(result.name for result in self.results if result.name and len(self.results) > 1)
        results = "[]" if is_list else fields
        return f"{uses} {self.name}.{self.overload}({', '.join(self.parameters)}) {results}".rstrip()


def parameters(schema: Any) -> list[str]:
    """The schema's own text, without the notes on aliasing, or spaces within a default."""
    text = re.sub(r"(?<=Tensor)\([a-z]\b[^)]*\)", "", str(schema)).partition("(")[2].rpartition(") -> ")[0]
    text = re.sub(r"=\[[^]]*\]", lambda match: match[0].replace(" ", ""), text)
    return re.sub(r"Sym(Int|Bool)", lambda match: match[1].lower(), text).split(", ") if text else []


def overloads() -> list[Overload]:
    found = []
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        overload = schema.overload_name or "default"
        is_in_table = _native.has_operator(
            f"{namespace}.{name}.{overload}", [a.name for a in schema.arguments]
        )
        # TorchScript has operators of the same names for plain numbers and lists.
        is_dispatched = torch._C._dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".rstrip("."))
        takes_tensor = any(str(argument.type) == "Tensor" for argument in schema.arguments)
        if is_in_table and (is_dispatched or takes_tensor):
            found.append(Overload(name, overload, parameters(schema), schema.returns))
    # A call tries them in this order, and a lone integer would pass for an array of one.
    return sorted(
        found, key=lambda it: (it.name, it.overload != "default", it.overload == "array", it.overload)
    )


def hint(written: str) -> str:
    item, optional, length, outer = re.fullmatch(r"(\w+)(\??)(\[\d*\])?(\??)", written).groups()  # type: ignore[union-attr]
    text = HINTS.get(item, "None") + " | None" * (bool(optional) and item in HINTS)
    if length:
        text = f"_Sequence[{text}]" + f" | {text}" * (length != "[]")
    return text + " | None" * bool(outer)


def result_hint(results: list[Any]) -> str:
    plain = {"Tensor": "_Tensor", "List[Tensor]": "tuple[_Tensor, ...]", "bool": "_bool", "int": "_int"}
    hints = [plain.get(str(result.type), "_Any") for result in results]
    if len(hints) > 1:
        return "_Any" if results[0].name else f"tuple[{', '.join(hints)}]"
    return hints[0] if hints else "None"


def signatures(it: Overload, is_method: bool) -> Iterator[str]:
    own = [parameter for parameter in it.parameters if not (is_method and parameter == "Tensor self")]
    hinted = []
    for parameter in own:
        written, _, rest = parameter.partition(" ")
        name, default, _ = rest.partition("=")
        name = "input" if name == "self" else name + "_" * keyword.iskeyword(name)
        hinted.append(f"{name}: {hint(written)}{' = ...' if default else ''}" if rest else "*")
    extras = ["requires_grad: _bool = ..."] if any("pin_memory" in parameter for parameter in own) else []
    is_unseeded = it.name.startswith("rand") and not any("Generator" in parameter for parameter in own)
    extras += ["generator: _random.Generator | None = ..."] * is_unseeded
    extras += [] if is_method else ["out: _Any = ..."]
    hinted += ["*"] * (bool(extras) and "*" not in hinted) + extras
    positional = own.index("*") if "*" in own else len(own)
    forms = [hinted]
    if positional == 1 and own[0].startswith("int["):
        forms.append([f"*{hinted[0].partition(':')[0]}: _int", *hinted[2:]])
    for form in forms:
        yield f"({', '.join(['self'] * is_method + form)}) -> {result_hint(it.results)}: ..."


def definitions(chosen: list[Overload], is_method: bool, prefix: str = "") -> Iterator[str]:
    for name, group in groupby(chosen, lambda it: it.name):
        forms = list(dict.fromkeys(form for it in group for form in signatures(it, is_method)))
        for form in forms:
            yield from ["@_overload"] * (len(forms) > 1) + ["@staticmethod"] * bool(prefix)
            yield f"def {name.removeprefix(prefix)}{form}"


def function_stubs(found: list[Overload]) -> Iterator[str]:
    functions = [it for it in found if it.is_function and it.name not in _functions.__all__]
    yield from definitions([it for it in functions if it.name.partition("_")[0] not in NAMESPACES], False)
    for namespace in NAMESPACES:
        members = [it for it in functions if it.name.startswith(f"{namespace}_")]
        yield f"class {namespace}:"
        yield from ["    LinAlgError = _types.LinAlgError"] * (namespace == "linalg")
        yield from (f"    {line}" for line in definitions(members, False, f"{namespace}_"))


def method_stubs(found: list[Overload]) -> Iterator[str]:
    written = {name: member for name, member in vars(Tensor).items() if name not in _methods.OPERATORS}
    yield from definitions([it for it in found if it.is_method and it.name not in written], True)
    for name, member in sorted(written.items()):
        if name in _types.CASTS:
            yield f"def {name}(self) -> _Tensor: ..."
        elif name in _methods.SHARED_WITH_FUNCTIONS:
            yield f"{name} = _functions.{name}"
        elif member is getattr(_methods, name, None) and callable(member):
            yield f"{name} = _methods.{name}"


def files() -> dict[Path, str]:
    found, package = overloads(), ROOT / "python" / "foldspar"
    methods = ["class Methods:", *(f"    {line}" for line in method_stubs(found))]
    return {
        SCHEMAS: "".join(f"{it.line()}\n" for it in found),
        package / "_operators.pyi": HEADER + "".join(f"{line}\n" for line in function_stubs(found)),
        package / "_tensor_methods.pyi": HEADER.replace(
            "import _random", "import _functions, _methods, _random"
        )
        + "".join(f"{line}\n" for line in methods),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
