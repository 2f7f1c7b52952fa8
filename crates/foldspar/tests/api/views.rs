use foldspar::prelude::*;

use crate::support::assert_error;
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

#[test]
fn a_tensor_takes_the_shape_of_another() -> Result<()> {
    let (x, like) = (Tensor::arange(0, 6, 1).reshape([3, 2])?, Tensor::empty([2, 3])?);
    assert!(x.view_as(&like)?.equal(&Tensor::from_list([[0, 1, 2], [3, 4, 5]])?)?);
    assert!(x.t().reshape_as(&x)?.equal(&Tensor::from_list([[0, 2], [4, 1], [3, 5]])?)?);
    assert_eq!(x.select(1, 0).expand_as(&like)?, [0, 2, 4, 0, 2, 4]);
    assert_error(x.t().view_as(&x), foldspar::ErrorKind::Shape, &["view_as", "no view"]);
    assert_error(x.expand_as(&like), foldspar::ErrorKind::Shape, &["expand_as", "[2, 3]"]);
    Ok(())
}

#[test]
fn a_vec_of_positions_is_an_index() -> Result<()> {
    let (x, rows) = (Tensor::arange(0, 6, 1).reshape([3, 2])?, vec![2usize, 0]);
    assert_eq!(x.index(&rows)?, [4, 5, 0, 1]);
    assert_eq!(x.index((rows, vec![-1, 0]))?, [5, 0]);
    Ok(())
}

#[test]
fn an_empty_vector_keeps_its_gradient_through_cat() -> Result<()> {
    for (other, dim) in [(&[0][..], 0), (&[0], 1), (&[2], 0), (&[2, 3], 1)] {
        let empty = Tensor::zeros([0])?.with_grad();
        let joined = Tensor::cat(&[&Tensor::ones(other)?, &empty], dim)?;
        assert_eq!(joined.shape()[..], *other);
        joined.backward()?;
        assert_eq!(empty.grad()?.shape(), [0]);
    }
    Ok(())
}
