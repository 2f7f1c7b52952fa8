use foldspar::prelude::*;

use super::{each, list, vector};
use crate::support::golden::golden;

fn padded(x: &Tensor, mode: PadMode) -> Result<Vec<Tensor>> {
    each([[2, 1, 0, 2], [-1, 2, 1, -1]], |pads| x.pad_with(pads, mode))
}

#[test]
fn rearrangements_are_pytorchs() {
    golden!("arrange",
        "pad" => |x| x.pad([1, 2]),
        "pad with a number" => |x| x.pad_with([-1, 2, 1, -1], PadMode::Constant(1.5.into())),
        "reflect" => |x| padded(x, PadMode::Reflect),
        "replicate" => |x| padded(x, PadMode::Replicate),
        "circular" => |x| padded(x, PadMode::Circular),
        "flip" => |x| x.flip([0, -1]),
        "rot90" => |x| each(-1..3, |times| x.rot90(times, [2, 0])),
        "roll" => |x| list([x.roll([1, -4], [0, 1]), x.roll(2, []), x.roll(3, 1)]),
        "repeat" => |x| list([x.repeat([2, 1, 2]), x.repeat([0, 1]), x.tile([2])]),
        "repeat_interleave" => |x| list([x.repeat_interleave(2, 0), x.repeat_interleave(vector([2, 0, 1]), -1)]),
        "movedim" => |x| x.movedim([0, -1], [2, 0]),
        "unflatten" => |x| x.unflatten(0, [2, -1]),
        "unfold" => |x| x.unfold(0, 3, 2),
        "unfold a number" => |x| x.unfold(0, 1, 1),
        "as_strided" => |x| x.as_strided([2, 3], [1, 2], 1),
        "tensor_split" => |x| Ok([x.tensor_split(3, 1)?, x.tensor_split_at(&[1, -1, 9], 1)?].concat()),
        "stacks" => |a, b| each([Tensor::hstack, Tensor::vstack, Tensor::dstack, Tensor::column_stack], |f| f(&[a, b])),
        "broadcast_tensors" => |a, b| Tensor::broadcast_tensors(&[a, b]),
        "triangles" => |x| list([x.tril(0), x.triu(1)]),
        "far triangles" => |x| list([x.tril(-1), x.tril(isize::MAX), x.triu(9), x.triu(-1)]),
        "diagonal" => |x| each([-1, 0, 1, isize::MIN], |offset| x.diagonal(offset, 2, 0)),
        "diag_embed" => |x| each([-1, 0, 2], |offset| x.diag_embed(offset, 2, 0)),
        "diag" => |x| x.diag(1),
        "trace" => |x| x.trace(),
    );
}
