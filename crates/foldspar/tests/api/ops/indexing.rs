use foldspar::prelude::*;

use super::{each, list, vector};
use crate::support::golden::golden;

fn mask() -> Tensor {
    Tensor::new([2, 3], [true, false, true, false, false, true]).unwrap()
}

fn grid() -> Tensor {
    Tensor::new([2, 4], [2, 0, 2, 2, 1, 1, 0, 2]).unwrap()
}

/// `INDICES` of `cases/indexing.py`.
#[allow(clippy::reversed_empty_ranges)]
fn indices() -> Result<Vec<Vec<TensorIndex>>> {
    let rows = Tensor::new([2, 1], [0, -1])?;
    Ok(vec![
        (-1).into_entries(),
        (1, 1.., -2).into_entries(),
        (.., Stepped(.., 2), -3..99).into_entries(),
        (NewAxis, Ellipsis, 0, NewAxis).into_entries(),
        (.., 2..1).into_entries(),
        [1, 0].into_entries(),
        (.., [2, -3]).into_entries(),
        (&rows, [0, 2]).into_entries(),
        (&rows, .., [1, 3]).into_entries(),
        (.., &rows, [1, 3]).into_entries(),
        (0, .., [1, 3]).into_entries(),
        (1.., [0, 1], NewAxis, [1, 2]).into_entries(),
        (Tensor::full([], 1)?, .., [0, 2]).into_entries(),
        mask().into_entries(),
        (mask(), 1..=2).into_entries(),
        (Ellipsis, vector([1, 0, 0, 1]).eq(1)?).into_entries(),
        Tensor::full([], true)?.into_entries(),
        (0, Tensor::full([], false)?).into_entries(),
        (.., vector([])).into_entries(),
    ])
}

fn reductions(x: &Tensor, y: &Tensor, include_self: bool) -> Result<Vec<Tensor>> {
    use ScatterReduce::*;
    each([Sum, Prod, Mean, Amax, Amin], |reduce| x.scatter_reduce(1, &grid(), y, reduce, include_self))
}

#[test]
fn reads_and_writes_at_indices_are_pytorchs() {
    golden!("indexing",
        "index" => |x| each(indices()?, |index| x.index(index)),
        "index_put" => |x| each(indices()?, |index| x.index_put(&index[..], x.index(&index[..]).square())),
        "index_put_" => |x| each(indices()?, |index| x.copy().and_then(|mut x| x.index_put_(index, 7).map(|()| x))),
        "backward steps" => |x| list([
            x.index(Stepped(.., -1)),
            x.slice(0, -2, 0, -2),
            x.index(Stepped(..=0, -1)).index(4..),
            x.index(..=-1),
        ]),
        "put where a mask is true" => |x, y| x.index_put(x.gt(0)?, y),
        "put broadcasts" => |x, y| x.index_put((.., 1..3), y),
        "index_accumulate" => |x, y| x.index_accumulate(([1, -1, 0], [2, 2, 2]), y),
        "index_select" => |x| x.index_select(-1, &vector([2, 0, 2])),
        "index_select of a number" => |x| x.index_select(0, &vector([0])),
        "gather" => |x| x.gather(1, &grid()),
        "embedding" => |index, table| index.embedding(table),
        "take" => |x, index| x.take(index),
        "take_along_dim" => |x, index| x.take_along_dim(index, 1),
        "masked_select" => |x, mask| x.masked_select(mask),
        "masked_scatter" => |x, mask, source| x.masked_scatter(mask, source),
        "scatter" => |x, y| x.scatter(1, &vector([2, 0]).unsqueeze(0)?, y),
        "scatter a number" => |x| x.scatter(-1, &grid().narrow(1, 0, 1)?, 5),
        "scatter_add" => |x, y| x.scatter_add(1, &grid(), y),
        "index_add" => |x, y| x.index_add(0, &vector([2, 0, 2]), y),
        "index_copy" => |x, y| x.index_copy(1, &vector([2, 0]), y),
        "index_fill" => |x, y| x.index_fill(1, &vector([-1, 0]), y),
        "scatters in place" => |x, y| {
            let mut z = x.mul(1)?;
            z.index_add_(1, &vector([2, 0, 2]), y)?;
            z.scatter_add_(1, &grid().narrow(1, 0, 3)?, y)?;
            z.index_fill_(1, &vector([0]), 3).map(|()| z)
        },
        "scatter_reduce" => |x, y| reductions(x, y, true),
        "scatter_reduce without self" => |x, y| reductions(x, y, false),
        "complex product" => |x, y| x.scatter_reduce(1, &grid(), y, ScatterReduce::Prod, true),
        "index_reduce" => |x, y| each([ScatterReduce::Prod, ScatterReduce::Mean, ScatterReduce::Amax], |reduce| {
            x.index_reduce(0, &vector([2, 0, 2]), y, reduce, false)
        }),
        "slice" => |x| x.slice(1, 1, -1, 2),
        "slice_scatter" => |x, y| x.slice_scatter(y, 1, 1, 99, 2),
        "select_scatter" => |x, y| x.select_scatter(y, 1, -1),
        "diagonal_scatter" => |x, y| x.diagonal_scatter(y, -1, 2, 0),
    );
}

#[test]
fn a_write_stays_in_place_and_spares_clones() -> Result<()> {
    for (at, index) in indices()?.into_iter().enumerate() {
        let mut x = Tensor::zeros([2, 3, 4])?;
        let address = x.data_ptr();
        x.index_put_(&index[..], 1)?;
        assert_eq!(x.data_ptr(), address, "index {at}");
        let (clone, before) = (x.clone(), x.to_vec::<f32>()?);
        x.index_accumulate_(&index[..], 2)?;
        assert_eq!(clone, before, "index {at}");
        assert!(x.equal(&clone.mul(3)?)?, "index {at}");
    }
    Ok(())
}

#[test]
fn a_refused_write_changes_nothing() -> Result<()> {
    let mut x = Tensor::zeros([2, 3])?;
    assert!(x.index_put_(([0, 1], [0, 3]), 1).is_err());
    assert!(x.equal(&Tensor::zeros([2, 3])?)?);
    Ok(())
}

#[test]
fn complex_products_that_meet_have_gradients() -> Result<()> {
    manual_seed(1);
    let inputs = each(0..2, |_| Ok(Tensor::randn_with([2, 4], DType::C128)?.with_grad()))?;
    crate::support::assert_gradients("scatter_reduce", &inputs, &|x| {
        list([x[0].scatter_reduce(1, &grid(), &x[1], ScatterReduce::Prod, true)])
    })
}
