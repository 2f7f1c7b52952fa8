//! Tensors from and to nested lists.

use foldspar::{Complex64, DType, Element, Error, MAX_RANK, Result, Scalar, Shape, Tensor, bindings};
use rustler::{Encoder, Env, NifResult, Term};

use crate::run::dirty;
use crate::{tensor, terms};

/// The most numbers and lists in all. Lists that share their rows can stand for far more than any memory holds, and
/// so can a view, and the VM ends when it cannot allocate.
pub const MAX_ITEMS: usize = 1 << 26;

fn check_size(shape: &Shape) -> Result<()> {
    let count = shape.iter().rev().fold(0usize, |inner, &size| size.saturating_mul(inner.saturating_add(1)));
    if count > MAX_ITEMS {
        return Err(Error::value(
            "",
            format!("shape {shape} is over {MAX_ITEMS} items as lists; use a binary"),
        ));
    }
    Ok(())
}

#[rustler::nif(schedule = "DirtyCpu")]
fn from_list<'a>(env: Env<'a>, data: Term<'a>, dtype: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "from_list", || {
        let (shape, mut numbers) = (shape_of(data)?, Vec::new());
        check_size(&shape)?;
        numbers.try_reserve_exact(shape.numel()).map_err(|error| Error::memory("", error.to_string()))?;
        collect(data, &shape, &mut numbers)?;
        let found =
            numbers.iter().map(|number| number.kind()).max().map_or(DType::F32, |kind| kind.default_dtype());
        let dtype = if rustler::types::atom::nil() == dtype { found } else { terms::dtype(dtype)? };
        if found.is_complex() && !dtype.is_complex() {
            return Err(Error::dtype("", format!("got complex numbers, which {dtype} cannot hold")));
        }
        let wide = if dtype.is_integer() {
            numbers.iter().try_for_each(|&number| bindings::check_range("", number, dtype))?;
            widened::<i64>(shape, numbers)
        } else if found.is_complex() {
            widened::<Complex64>(shape, numbers)
        } else {
            widened::<f64>(shape, numbers)
        };
        Ok(tensor::term(env, wide?.to(dtype)?))
    })
}

fn widened<T: Element>(shape: Shape, numbers: Vec<Scalar>) -> Result<Tensor> {
    Tensor::from_vec(shape, numbers.into_iter().map(Scalar::to::<T>).collect())
}

/// The length of the first list at each depth.
fn shape_of(mut data: Term<'_>) -> Result<Shape> {
    let mut sizes = Vec::new();
    while data.is_list() {
        if sizes.len() == MAX_RANK {
            return Err(Error::shape("", format!("the lists are nested over {MAX_RANK} deep")));
        }
        sizes.push(data.list_length().map_err(|_| terms::mismatch(data, "a proper list"))?);
        let Ok((first, _)) = data.list_get_cell() else { break };
        data = first;
    }
    Ok(sizes.into())
}

fn collect(data: Term<'_>, shape: &[usize], numbers: &mut Vec<Scalar>) -> Result<()> {
    let Some((&size, inner)) = shape.split_first() else {
        numbers.push(terms::number(data).ok_or_else(|| terms::mismatch(data, "a number or a boolean"))?);
        return Ok(());
    };
    let items = data.list_length().ok().filter(|&length| length == size).and(data.into_list_iterator().ok());
    let ragged = || {
        Error::shape("", format!("the lists are ragged: an item is not a list of {size}, as the first is"))
    };
    items.ok_or_else(ragged)?.try_for_each(|item| collect(item, inner, numbers))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn to_list<'a>(env: Env<'a>, tensor: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "to_list", || {
        let tensor = tensor::read(tensor)?;
        check_size(tensor.shape())?;
        Ok(nested(env, tensor.shape(), &bindings::scalars(&tensor)?))
    })
}

fn nested<'a>(env: Env<'a>, shape: &[usize], numbers: &[Scalar]) -> Term<'a> {
    let Some((&size, inner)) = shape.split_first() else { return terms::number_term(env, numbers[0]) };
    let each = numbers.len() / size.max(1);
    (0..size).map(|at| nested(env, inner, &numbers[at * each..][..each])).collect::<Vec<_>>().encode(env)
}
