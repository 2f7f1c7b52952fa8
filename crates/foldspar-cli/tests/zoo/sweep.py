"""Exports many small architectures with random weights, runs each, and compares the outputs with PyTorch's.

A model is exported in the forms that its case lists: `plain`, `core` (decomposed), `dynamic` (run at other
sizes too), `dynamic-core`, `strict`, `train`, `float16`, `bfloat16` and `autocast`. Exports are kept in the
folder, so a second sweep only runs them.
"""

import argparse
import copy
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from cases import CASES, Call, Case, Inputs
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

FAMILIES = ["layers", "language", "vision"]
# Of the largest magnitude in an output.
TOLERANCE = 1e-4
# In a half type, two right programs round differently. Ours may be this many times as far from PyTorch's
# answer as that answer is from the one in float32.
HALF_SLACK = 4


def prepared(case: Case) -> nn.Module:
    """Default weights hide faults: biases and heads are zero, attention is flat, and signals fade."""
    torch.manual_seed(0)
    model = case.build()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() > 1 and weight.std().nan_to_num() < 0.03:
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif weight.dim() == 1:
                weight.add_(0.1 * torch.randn_like(weight))
        norms = [m for m in model.eval().modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        for norm in norms:
            norm.train().momentum = 1.0
        if norms:
            model(**case.inputs(8, 0))
    return model.eval()


def converted(model: nn.Module, inputs: Inputs, form: str) -> tuple[nn.Module, Inputs]:
    def under_autocast(model: nn.Module, **inputs: Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            return model(**inputs)

    if form == "autocast":
        return Call(model, under_autocast), inputs
    if form == "train":
        return copy.deepcopy(model).train(), inputs
    if form.endswith("float16"):
        dtype = getattr(torch, form)
        inputs = {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}
        return copy.deepcopy(model).to(dtype), inputs
    return model, inputs


def save(tensors: dict[str, Tensor], path: Path) -> None:
    save_file({name: x.detach().resolve_conj().contiguous().clone() for name, x in tensors.items()}, path)


def export(case: Case, original: nn.Module, form: str, folder: Path) -> None:
    """Writes `model.pt2`, and for each call its inputs and PyTorch's outputs."""
    is_dynamic = form.startswith("dynamic")
    calls = [case.inputs(2, 0), *([case.inputs(3, 1), case.inputs(1, 2)] if is_dynamic else [])]
    folder.mkdir(parents=True, exist_ok=True)
    for at, call in enumerate(calls):
        model, inputs = converted(original, call, form)
        save(inputs, folder / f"{at}.in")
        with torch.no_grad():
            save({str(i): x for i, x in enumerate(copy.deepcopy(model)(**inputs))}, folder / f"{at}.want")
            if form.endswith(("float16", "autocast")):
                save({str(i): x for i, x in enumerate(original(**call))}, folder / f"{at}.float32")
    model, inputs = converted(original, calls[0], form)
    shapes = torch.export.ShapesCollection()
    for name, x in inputs.items():
        shapes[x] = {i: torch.export.Dim.AUTO for i, n in enumerate(calls[-1][name].shape) if n != x.shape[i]}
    # Some layers take a path of their own when gradients are off.
    with torch.set_grad_enabled(form not in ("dynamic", "strict")):
        program = torch.export.export(
            model, (), inputs, dynamic_shapes=shapes if is_dynamic else None, strict=form == "strict"
        )
    if form.endswith("core"):
        # With these, PyTorch builds a check of the guards that fails on `**inputs`.
        program.example_inputs = None
        program = program.run_decompositions()
    # A save that fails leaves a file.
    torch.export.save(program, folder / "unfinished.pt2")
    (folder / "unfinished.pt2").rename(folder / "model.pt2")


def distance(got: Tensor, want: Tensor) -> float:
    """The largest difference, as a share of the largest finite magnitude in `want`."""
    if want.numel() == 0:
        return 0.0
    got, want = (torch.view_as_real(x) if x.is_complex() else x for x in (got, want))
    got, want = got.double(), want.double()
    same = (got == want) | (got.isnan() & want.isnan())
    difference = (got - want).masked_fill(same, 0).abs().nan_to_num(torch.inf).max()
    return float(difference / want.nan_to_num(0, 0, 0).abs().max().clamp_min(1e-30))


def fault(command: Path, folder: Path, inputs: Path) -> str | None:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) / "out.safetensors"
        arguments: list[str | Path] = [command, "run", folder / "model.pt2", "-i", inputs, "-o", output]
        ran = subprocess.run(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if ran.returncode or ran.stderr:
            return ran.stderr.strip() or f"exit status {ran.returncode}"
        got, wanted = load_file(output), load_file(inputs.with_suffix(".want"))
    if got.keys() != wanted.keys():
        return f"{len(got)} outputs, not {len(wanted)}"
    exact = load_file(path) if (path := inputs.with_suffix(".float32")).exists() else wanted
    for name, want in wanted.items():
        if (got[name].dtype, got[name].shape) != (want.dtype, want.shape):
            return f"output {name} is {got[name].dtype} {got[name].shape}, not {want.dtype} {want.shape}"
        limit = max(TOLERANCE, HALF_SLACK * distance(want, exact[name]))
        if (error := distance(got[name], want)) > limit:
            return f"output {name} is off by {error:.1e} in call {inputs.stem}; the limit is {limit:.1e}"
    return None


def sweep(name: str, case: Case, command: Path, root: Path, pattern: str) -> list[bool]:
    model, passes = None, []
    for form in case.forms.split():
        folder = root / f"{name}.{form}"
        if not re.search(pattern, folder.name):
            continue
        try:
            if not (folder / "model.pt2").exists():
                model = prepared(case) if model is None else model
                export(case, model, form, folder)
        except Exception as error:
            faults: list[str | None] = [f"PyTorch did not export it: {error!r:.300}"]
        else:
            faults = [fault(command, folder, inputs) for inputs in sorted(folder.glob("*.in"))]
        print(f"{folder.name}: {next(filter(None, faults), 'ok')}", flush=True)
        passes.append(not any(faults))
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the foldspar binary")
    parser.add_argument("folder", type=Path, help="where the exports are kept")
    parser.add_argument("--only", default="", metavar="REGEX", help="picks among NAME.FORM")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for family in FAMILIES:
        __import__(family)
    passes = [ok for item in CASES.items() for ok in sweep(*item, args.command, args.folder, args.only)]
    print(f"{sum(passes)} of {len(passes)} agree with PyTorch")
    sys.exit(not passes or not all(passes))


if __name__ == "__main__":
    main()
