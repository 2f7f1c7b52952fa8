use foldspar::prelude::*;

use crate::support::golden::golden;

#[test]
fn views_and_joins_are_pytorchs() {
    golden!("views",
        "reshape" => |x| x.reshape([4, -1]),
        "reshape of a transpose" => |x| x.t().reshape([-1]),
        "flatten" => |x| x.flatten(1, -1),
        "flatten all" => |x| x.flatten(0, -1),
        "unsqueeze" => |x| x.unsqueeze(-2),
        "squeeze" => |x| x.squeeze(),
        "squeeze_dim" => |x| x.squeeze_dim([0, 1]),
        "permute" => |x| x.permute([2, 0, -2]),
        "transpose" => |x| x.transpose(0, -1),
        "adjoint" => |x| x.adjoint(),
        "expand" => |x| x.expand([2, -1, 4]),
        "narrow" => |x| x.narrow(1, -3, 2),
        "select" => |x| x.select(1, -1),
        "split" => |x| x.split(2, 1),
        "split_with_sizes" => |x| x.split_with_sizes(&[1, 0, 3], 0),
        "chunk" => |x| x.chunk(4, -1),
        "unbind" => |x| x.unbind(1),
        "overlapping slices" => |x| x.narrow(1, 0, 3).mul(x.narrow(1, 1, 3)).add(x.narrow(0, 0, 1).narrow(1, 1, 3)),
        "cat" => |a, b| Tensor::cat(&[a, b, a], -1),
        "stack" => |a, b| Tensor::stack(&[a, b], 1),
        "sum_to_size" => |x| x.sum_to_size([3, 1]),
    );
}
