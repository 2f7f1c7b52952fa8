import torch
from recorder import case, rand
from sweeps import every_dtype
from torch import tensor
from torch.nn.functional import pad

every_dtype("pad", lambda x: pad(x, (1, 2)), [2, 2])
case("pad with a number", lambda x: pad(x, (-1, 2, 1, -1), value=1.5), rand(3, 3))
case("pad: empty", lambda x: pad(x, (1, 2)), rand(2, 0))
for mode in ["reflect", "replicate", "circular"]:
    case(
        mode,
        lambda x, mode=mode: [pad(x, pads, mode) for pads in [(2, 1, 0, 2), (-1, 2, 1, -1)]],
        rand(1, 3, 4),
    )
every_dtype("flip", lambda x: x.flip(0, -1), [2, 3])
case("rot90", lambda x: [x.rot90(k, (2, 0)) for k in (-1, 0, 1, 2)], rand(2, 1, 3))
case("roll", lambda x: [x.roll((1, -4), (0, 1)), x.roll(2), x.roll(3, 1)], rand(2, 3))
case("roll: empty", lambda x: [x.roll((1, -4), (0, 1)), x.roll(2), x.roll(3, 1)], rand(0, 3), grad=False)
case("repeat", lambda x: [x.repeat(2, 1, 2), x.repeat(0, 1), x.tile(2)], rand(2, 3))
case(
    "repeat_interleave",
    lambda x: [x.repeat_interleave(2, 0), x.repeat_interleave(tensor([2, 0, 1]), -1)],
    rand(2, 3),
)
case("movedim", lambda x: x.movedim((0, -1), (2, 0)), rand(2, 3, 1, 4))
case("unflatten", lambda x: x.unflatten(0, (2, -1)), rand(6, 2))
case("unfold", lambda x: x.unfold(0, 3, 2), rand(6, 2))
case("unfold a number", lambda x: x.unfold(0, 1, 1), rand())
case("as_strided", lambda x: x.as_strided((2, 3), (1, 2), 1), rand(2, 4))
case("tensor_split", lambda x: [*x.tensor_split(3, 1), *x.tensor_split([1, -1, 9], 1)], rand(2, 5))
for shape in [(), (2,), (2, 3)]:
    stacks = [torch.hstack, torch.vstack, torch.dstack, torch.column_stack]
    case(
        f"stacks: {shape}",
        lambda a, b, stacks=stacks: [f([a, b]) for f in stacks],
        rand(*shape),
        rand(*shape),
    )
case("broadcast_tensors", torch.broadcast_tensors, rand(2, 1), rand(3))

every_dtype("triangles", lambda x: [x.tril(), x.triu(1)], [2, 3])
case("far triangles", lambda x: [x.tril(-1), x.tril(9), x.triu(9), x.triu(-1)], rand(2, 3, 2))
case("diagonal", lambda x: [x.diagonal(k, 2, 0) for k in (-1, 0, 1, 7)], rand(3, 2, 4))
case("diag_embed", lambda x: [x.diag_embed(k, 2, 0) for k in (-1, 0, 2)], rand(2, 3))
for shape in [(2,), (2, 3), (0,)]:
    case(f"diag: {shape}", lambda x: x.diag(1), rand(*shape))
every_dtype("trace", torch.trace, [2, 3])
