"""The strides that `to` gives, and what PyTorch says of them."""

import torch
from recorder import recorded

FORMATS = {
    "contiguous": torch.contiguous_format,
    "channels_last": torch.channels_last,
    "channels_last_3d": torch.channels_last_3d,
    "keep": torch.preserve_format,
}
SOURCES = [
    ((2, 3), (1, 0)),
    ((2, 3, 4), (2, 0, 1)),
    ((2, 3, 4, 5), (0, 1, 2, 3)),
    ((2, 3, 4, 5), (0, 3, 1, 2)),
    ((2, 3, 4, 5), (3, 2, 1, 0)),
    ((2, 1, 4, 5), (0, 1, 2, 3)),
    ((2, 3, 1, 1), (0, 1, 2, 3)),
    ((1, 3, 4, 5), (0, 3, 1, 2)),
    ((2, 3, 4, 5, 6), (0, 1, 2, 3, 4)),
    ((2, 3, 4, 5, 6), (0, 4, 1, 2, 3)),
]

for shape, order in SOURCES:
    for name, memory_format in FORMATS.items():
        if {"channels_last": 4, "channels_last_3d": 5}.get(name, len(shape)) == len(shape):
            result = torch.zeros(shape).permute(order).to(torch.float64, memory_format=memory_format)
            contiguous_in = [
                result.is_contiguous(memory_format=other) for other in list(FORMATS.values())[:3]
            ]
            recorded.append(
                {
                    "shape": shape,
                    "order": order,
                    "format": name,
                    "strides": result.stride(),
                    "contiguous_in": contiguous_in,
                }
            )
