use foldspar::prelude::*;
use foldspar::{Complex64, MemoryFormat, Scalar};

use super::{each, list};
use crate::support::golden::{cases, golden};

#[test]
fn casts_and_constructors_are_pytorchs() {
    golden!("casts",
        "to every type" => |x| each(DType::ALL, |&dtype| x.detach().to(dtype)),
        "to double" => |x| x.to(DType::F64),
        "to complex" => |x| x.to(DType::C128),
        "conj" => |x| x.conj().mul(x.conj().resolve_conj().flip(0)),
        "channels last" => |x| x.to(MemoryFormat::ChannelsLast),
        "copy_" => |x, y| x.mul(2).and_then(|mut z| z.copy_(y).map(|()| z)),
        "constants" => | | list([
            Tensor::zeros([2]),
            Tensor::ones([]),
            Tensor::full([2], true),
            Tensor::full([2], 3),
            Tensor::full([2], 0.5),
            Tensor::full([2], Complex64::I),
        ]),
        "like" => |x| list([x.zeros_like(), x.ones_like(), x.full_like(2.5)]),
        "arange" => | | list([
            Tensor::arange(0, 5, 2),
            Tensor::arange(5, -1, -3),
            Tensor::arange(0, 1, 0.3),
            Tensor::arange(2, 2, 1),
            Tensor::arange(1, 1.3, 0.1),
        ]),
        "eye" => | | list([
            Tensor::eye(3),
            Tensor::eye(0),
            Tensor::eye_with([2, 4], DType::Bool),
            Tensor::eye_with([4, 2], DType::I8),
        ]),
        "linspace" => | | each([0, 1, 2, 7], |steps| Tensor::linspace(-1.0, 2.0, steps)),
        "whole linspace" => | | Tensor::linspace_with(0.0, 49.0, 50, DType::I64),
        "logspace" => | | Tensor::logspace(-1.0, 2.0, 4, 3.0),
        "one_hot" => |x| x.one_hot(4),
        "meshgrid" => |a, b, c| Tensor::meshgrid(&[a, b, c]),
        "triangle indices" => | | {
            let all = |indices: fn(usize, usize, isize) -> Result<Tensor>| each([-5, -1, 0, 2], |k| indices(3, 4, k));
            Ok([all(Tensor::tril_indices)?, all(Tensor::triu_indices)?].concat())
        },
    );
}

#[test]
fn types_are_promoted_as_in_pytorch() -> Result<()> {
    let shapes = [vec![1], vec![]];
    let others = each(
        shapes.iter().flat_map(|shape| DType::ALL.iter().map(move |&dtype| (shape, dtype))),
        |(shape, dtype)| Tensor::ones_with(shape.as_slice(), dtype),
    )?;
    let numbers: [Scalar; 4] = [true.into(), 1.into(), 1.0.into(), Complex64::I.into()];
    let rows = cases("promotion");
    assert_eq!(rows.len(), others.len());
    for (x, row) in others.iter().zip(rows) {
        let sums = others.iter().map(|other| x.add(other)).chain(numbers.map(|number| x.add(number)));
        let got: Vec<&str> = sums.map(|sum| Ok(sum?.dtype().name())).collect::<Result<_>>()?;
        assert_eq!(serde_json::json!(got), row["results"], "{} of shape {}", row["dtype"], row["shape"]);
    }
    Ok(())
}

#[test]
fn an_empty_tensor_is_like_its_model() -> Result<()> {
    let format = foldspar::MemoryFormat::ChannelsLast;
    let x = Tensor::empty_with([2, 3, 4, 5], TensorOptions::from(format).dtype(DType::I16)).empty_like()?;
    assert_eq!((&x.shape()[..], x.dtype(), x.memory_format()), (&[2, 3, 4, 5][..], DType::I16, format));
    Ok(())
}
