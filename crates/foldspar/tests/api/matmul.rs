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

#[test]
fn one_row_times_a_wide_matrix_is_the_sum_of_its_rows() -> Result<()> {
    foldspar::manual_seed(0);
    for (depth, width, dtype) in
        [(35, 16_501, DType::F32), (40, 1024, DType::F32), (33, 777, DType::F64), (18, 999, DType::I64)]
    {
        let whole = |shape: [usize; 2]| Tensor::randint(-9, 9, shape).to(dtype);
        let (row, matrix, addend) =
            (whole([depth, 2]).narrow(1, 0, 1)?, whole([depth, width])?, whole([width, 1])?);
        let want = row.mul(&matrix).sum_dim(0, true).add(addend.t());
        let got = row.t().linear(&matrix.t()?, Some(&addend.flatten(0, 1)?));
        assert_eq!(got.to_vec::<i64>()?, want.to_vec::<i64>()?, "{depth} by {width}");
    }
    Ok(())
}
