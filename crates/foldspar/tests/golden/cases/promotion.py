"""The type of a sum, for each pair of operands: tensors, 0-dim tensors and numbers."""

import torch
from recorder import recorded, type_names
from sweeps import DTYPES

NUMBERS = [True, 1, 1.0, 1j]


def name(dtype: torch.dtype) -> str:
    # There are no complex half types here; complex64 stands in.
    return type_names[dtype if dtype in DTYPES else torch.complex64]


for shape in [[1], []]:
    for dtype in DTYPES:
        x = torch.ones(shape, dtype=dtype)
        others = [torch.ones(other_shape, dtype=other) for other_shape in [[1], []] for other in DTYPES]
        results = [name(torch.result_type(x, other)) for other in [*others, *NUMBERS]]
        recorded.append({"dtype": name(dtype), "shape": shape, "results": results})
