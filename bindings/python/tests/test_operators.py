"""The operator table against PyTorch's own samples and schemas."""

from __future__ import annotations

import generate
import opinfo
import pytest
import torch
from support import IS_FULL
from torch.testing._internal.common_methods_invocations import op_db

OTHERS = [dtype for dtype in opinfo.DTYPES if dtype != torch.float64]
PARTS = len(OTHERS)


@pytest.mark.parametrize("part", range(PARTS))
def test_opinfo_samples_agree_or_differ_for_a_listed_reason(part: int) -> None:
    # The sample has every operator, in doubles for their gradients, in one other dtype, and on bad input.
    dtypes = opinfo.DTYPES if IS_FULL else [torch.float64, OTHERS[part]]
    results = opinfo.run(op_db[part::PARTS], [*dtypes, None], None if IS_FULL else 2)
    assert results.calls.total() > 100
    assert not results.unlisted, "\n".join(results.unlisted)


def test_all_of_core_aten_can_be_called() -> None:
    schemas = (schema for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("aten::"))
    ops = (getattr(getattr(torch.ops.aten, it.name[6:]), it.overload_name or "default") for it in schemas)
    core = [op for op in ops if torch.Tag.core in op.tags]
    assert core and [op for op in core if not opinfo.is_in_table(op)] == []


def test_the_generated_files_are_current() -> None:
    stale = [path.name for path, text in generate.files().items() if path.read_text() != text]
    assert not stale, "run bindings/python/tools/generate.py"
