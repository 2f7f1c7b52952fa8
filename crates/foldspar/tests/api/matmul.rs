use foldspar::prelude::*;

use crate::support::golden::golden;

#[test]
fn matrix_products_are_pytorchs() {
    golden!("matmul",
        "matmul" => |a, b| a.matmul(b),
        "linear" => |x, weight, bias| x.linear(weight, Some(bias)),
        "one weight twice" => |x, weight| x.linear(weight, None).tanh().linear(weight, None),
    );
}
