import math

import torch
from recorder import case, rand
from torch.nn.functional import scaled_dot_product_attention as attend

for q, k, v in [
    ((3, 2), (4, 2), (4, 3)),
    ((2, 2, 3), (2, 3, 3), (2, 3, 2)),
    ((2, 2, 2, 2), (2, 2, 3, 2), (2, 2, 3, 2)),
    ((2, 1, 2, 2), (1, 2, 3, 2), (3, 1)),
    ((2, 2, 1, 1, 2), (2, 1, 2, 2), (2, 1, 2, 2)),
    ((2, 2), (0, 2), (0, 3)),
    ((0, 2, 2), (0, 3, 2), (0, 3, 2)),
]:
    case(f"plain: {q}, {k}", attend, rand(*q), rand(*k), rand(*v))
case("plain: half", attend, *(rand(2, 3, dtype=torch.bfloat16) for _ in range(3)), grad=False)
case("plain: NaN", attend, torch.tensor([[math.nan], [1]]), rand(3, 1), rand(3, 2), grad=False)
for queries, keys in [(3, 3), (2, 4), (4, 2)]:
    case(
        f"causal: {queries} by {keys}",
        lambda q, k, v: attend(q, k, v, is_causal=True, scale=0.3),
        *(rand(1, 2, length, 2) for length in [queries, keys, keys]),
    )
blind = torch.tensor([[True, False, True], [False, False, False]])
for name, mask in [
    ("bool, with a query that sees nothing", blind),
    ("a row for each sample", blind.view(2, 1, 1, 3)),
    ("a column", torch.tensor([[True], [False]])),
    ("float", rand(2, 3)),
]:
    case(f"masked: {name}", attend, rand(2, 1, 2, 2), rand(2, 1, 3, 2), rand(2, 1, 3, 2), mask)
for value in [-math.inf, -1e9]:
    mask = torch.zeros(2, 3).masked_fill(~blind, value)
    case(f"masked: by {value}", attend, rand(2, 2), rand(3, 2), rand(3, 2), mask, grad=False)
for key_heads, value_heads in [(2, 2), (1, 1), (2, 1)]:
    case(
        f"grouped: {key_heads} and {value_heads}",
        lambda q, k, v: attend(q, k, v, enable_gqa=True),
        rand(1, 4, 2, 2),
        rand(1, key_heads, 3, 2),
        rand(1, value_heads, 3, 2),
    )
