"""The ways in which foldspar is known to differ from PyTorch on OpInfo's samples, and why."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from compare import Call


@dataclass
class Difference:
    reason: str
    # Patterns for the start of the operator's name and of the fault.
    operators: str
    fault: str
    condition: Callable[[Call], bool] = lambda call: True

    def explains(self, call: Call, fault: str) -> bool:
        return bool(re.match(self.operators, call.name) and re.match(self.fault, fault)) and self.condition(
            call
        )


def of(*dtypes: torch.dtype) -> Callable[[Call], bool]:
    return lambda call: any(x.dtype in dtypes for x in call.tensors) or call.kwargs.get("dtype") in dtypes


VALUES, REFUSED, ACCEPTED = r"result \d+ differs", "refused", "wanted .*, got a result$"
INTEGERS = torch.uint8, torch.int32, torch.int64

DIFFERENCES = [
    Difference(
        "Rounding, mostly where PyTorch rounds each step to a half type. Against PyTorch's answer in "
        "doubles, foldspar is within the tolerance, or within twice PyTorch's own error.",
        "",
        VALUES,
        Call.is_as_accurate,
    ),
    Difference(
        "The results after the first serve only PyTorch's own backward operator, and are empty.",
        "_?embedding_bag|_linalg_(det|slogdet|solve_ex)",
        r"result [1-3] is \w+\[0\]",
    ),
    Difference(
        "PyTorch resizes bytes in fixed point, one dimension at a time. foldspar rounds once.",
        "_?upsample_bi",
        VALUES,
        of(torch.uint8),
    ),
    Difference(
        "For integers, PyTorch counts the elements from the bounds as given, but makes them from whole ones.",
        "arange",
        VALUES,
        of(*INTEGERS),
    ),
    Difference("PyTorch's steps wrap around in bytes.", "margin_ranking_loss", VALUES, of(torch.uint8)),
    Difference(
        "PyTorch widens integers in a sum here, even one of nothing. foldspar keeps their type.",
        "einsum|sum_to_size",
        r"result 0 is \w+\[.*, not int64",
    ),
    Difference(
        "The mean and the deviation that it also returns carry no gradient.", "native_group_norm", "gradient"
    ),
    Difference("foldspar has no complex32.", "complex|polar|view_as_complex", REFUSED, of(torch.float16)),
    Difference(
        "Refused for complex numbers.",
        r"(\w+_)?dropout|logcumsumexp|normal|uniform|rms_norm",
        REFUSED,
        of(torch.complex64),
    ),
    Difference(
        "Refused for integers or truth values.", "avg_pool|addr", REFUSED, of(torch.int64, torch.bool)
    ),
    Difference(
        "PyTorch skips its checks of an empty argument.",
        "gather|batch_norm",
        REFUSED,
        lambda call: any(x.numel() == 0 for x in call.tensors),
    ),
    Difference("Sizes of 1 do not broadcast.", "tensordot", "refused.*cannot pair"),
    Difference("Scales that disagree with the output size are refused.", "_?upsample", "refused.*scales"),
    Difference("A target of another shape is refused. PyTorch resizes it.", "addbmm_", "refused.*shape"),
    Difference(
        "PyTorch demands a target of the result's exact dtype. foldspar casts, as for other operators.",
        r"(abs|float_power)_\.|(amax|amin|complex|gather|multinomial)\.out",
        ACCEPTED,
    ),
    Difference(
        "PyTorch refuses an empty input or request, which foldspar answers.",
        "group_norm|max_pool|multinomial|roll",
        ACCEPTED,
    ),
    Difference(
        "An `out` that repeats elements, and has another shape, is replaced.", r"index_select\.out", ACCEPTED
    ),
    Difference("Arguments that do not bear on the result are not checked.", "max_unpool|rrelu", ACCEPTED),
    Difference(
        "PyTorch gives `self` a gradient at the overwritten elements. foldspar gives zero there.",
        "as_strided_scatter",
        "gradient result 0",
    ),
    Difference(
        "A gradient cannot reach elements outside the view that requires it.",
        "as_strided",
        "refused.*starts before",
    ),
    Difference(
        "A complex tensor as the value is cast, not refused.", "masked_fill", ACCEPTED, of(torch.complex64)
    ),
]
