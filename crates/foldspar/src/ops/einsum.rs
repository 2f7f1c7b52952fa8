//! Einstein summation, as a sequence of matrix products.

use std::borrow::Borrow;

use super::named;
use crate::{Error, MAX_RANK, Result, Tensor};

/// Names a dimension. Those under an ellipsis count up to `MAX_RANK`, and letters follow in ASCII order.
type Label = usize;

const LABELS: usize = MAX_RANK + 128;

/// Each step looks at every pair of the operands that are left.
const MAX_OPERANDS: usize = 64;

/// A tensor with a distinct label for each dimension.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

impl Tensor {
    /// The sum of products that `equation` describes, such as `"bij,bjk->bik"`, over at most 64 operands.
    ///
    /// `...` stands for any number of dimensions, a repeated letter takes a diagonal, and sizes of 1 broadcast.
    /// Without `->`, the result has the letters that occur once, in alphabetical order. Operands are multiplied two
    /// at a time, the cheapest pair first.
    pub fn einsum<T: Borrow<Tensor>>(equation: &str, operands: &[T]) -> Result<Tensor> {
        let operands: Vec<&Tensor> = operands.iter().map(Borrow::borrow).collect();
        named("einsum", || {
            let (inputs, output) = parse(equation, &operands)?;
            let sizes = sizes(&inputs, &operands)?;
            let dtype = operands.iter().fold(operands[0].dtype(), |dtype, x| dtype.promote(x.dtype()));
            let term = |(x, labels): (&&Tensor, _)| Term::new(x.to(dtype)?, labels, &sizes);
            let mut terms: Vec<Term> = operands.iter().zip(inputs).map(term).collect::<Result<_>>()?;
            while let Some((i, j)) = cheapest_pair(&terms, &sizes) {
                let (b, a) = (terms.remove(j), terms.remove(i));
                let needed: Vec<Label> =
                    terms.iter().flat_map(|term| &term.labels).chain(&output).copied().collect();
                terms.insert(i, a.contract(b, &needed, &sizes)?);
            }
            terms.remove(0).keeping(&output)?.arranged(&output)
        })
    }
}

fn invalid(message: String) -> Error {
    Error::value("einsum", message)
}

/// The labels of each operand, and those of the result.
fn parse(equation: &str, operands: &[&Tensor]) -> Result<(Vec<Vec<Label>>, Vec<Label>)> {
    let text = equation.replace(' ', "");
    let (left, right) = text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
    let (count, got) = (left.split(',').count(), operands.len());
    if count != got || got > MAX_OPERANDS {
        let rule = format!("it needs as many, and at most {MAX_OPERANDS}");
        return Err(invalid(format!("got {got} operands for the {count} of {equation:?}; {rule}")));
    }
    let mut inputs = Vec::new();
    for (text, operand) in left.split(',').zip(operands) {
        let labels = labels(text, operand.dim().saturating_sub(text.replace("...", "").len()))?;
        if labels.len() != operand.dim() {
            let message =
                format!("{text:?} does not fit {}; it needs a letter per dimension", operand.shape());
            return Err(Error::shape("einsum", message));
        }
        inputs.push(labels);
    }
    let uses = |label: Label| inputs.iter().flatten().filter(|&&used| used == label).count();
    let spread = (0..MAX_RANK).filter(|&label| uses(label) > 0);
    let output = match right {
        Some(text) => labels(text, spread.count())?,
        None => spread.chain((MAX_RANK..LABELS).filter(|&label| uses(label) == 1)).collect(),
    };
    if output.iter().enumerate().any(|(at, label)| uses(*label) == 0 || output[..at].contains(label)) {
        let rule = "each must occur once there, and in some operand";
        return Err(invalid(format!("the result of {equation:?} has a stray letter; {rule}")));
    }
    Ok((inputs, output))
}

/// The labels of one operand, whose ellipsis stands for `spread` dimensions if it has one.
fn labels(text: &str, spread: usize) -> Result<Vec<Label>> {
    let (before, spread, after) = text.split_once("...").map_or((text, 0, ""), |(a, b)| (a, spread, b));
    let letter = |letter: char| match letter.is_ascii_alphabetic() {
        true => Ok(MAX_RANK + letter as usize),
        false => Err(invalid(format!("got {letter:?} in {text:?}; it takes letters and one `...`"))),
    };
    let middle = (MAX_RANK - spread..MAX_RANK).map(Ok);
    before.chars().map(letter).chain(middle).chain(after.chars().map(letter)).collect()
}

/// The size that each label has after broadcasting.
fn sizes(inputs: &[Vec<Label>], operands: &[&Tensor]) -> Result<[usize; LABELS]> {
    let mut sizes = [1; LABELS];
    for (labels, shape) in inputs.iter().zip(operands.iter().map(|x| x.shape())) {
        for (axis, (&label, &size)) in labels.iter().zip(shape.iter()).enumerate() {
            let twin = labels.iter().position(|&other| other == label).map_or(size, |first| shape[first]);
            let known = if twin != size { twin } else { sizes[label] };
            if twin != size || size != 1 && known != 1 && size != known {
                let message =
                    format!("dimension {axis} of {shape} has size {size}; its subscript needs {known}");
                return Err(Error::shape("einsum", message));
            }
            sizes[label] = if size == 1 { known } else { size };
        }
    }
    Ok(sizes)
}

/// The two terms whose product takes the fewest multiplications, among those that share a label if any do.
fn cheapest_pair(terms: &[Term], sizes: &[usize]) -> Option<(usize, usize)> {
    (0..terms.len()).flat_map(|j| (0..j).map(move |i| (i, j))).min_by_key(|&(i, j)| {
        let (a, b) = (&terms[i].labels, &terms[j].labels);
        let all = a.iter().chain(b.iter().filter(|label| !a.contains(label)));
        let is_outer = !a.iter().any(|label| b.contains(label));
        (is_outer, all.fold(1usize, |cost, &label| cost.saturating_mul(sizes[label])))
    })
}

impl Term {
    /// Takes the diagonals of repeated labels, and drops the dimensions that broadcast.
    fn new(mut tensor: Tensor, mut labels: Vec<Label>, sizes: &[usize]) -> Result<Term> {
        while let Some((i, j)) = (0..labels.len())
            .find_map(|j| Some((labels[..j].iter().position(|&label| label == labels[j])?, j)))
        {
            tensor = tensor.diagonal(0, i as isize, j as isize)?;
            let label = labels.remove(j);
            labels.remove(i);
            labels.push(label);
        }
        let kept = labels.iter().zip(tensor.shape().iter()).filter(|&(&label, &size)| size == sizes[label]);
        let (labels, shape): (Vec<Label>, Vec<usize>) = kept.unzip();
        Ok(Term { tensor: tensor.reshape(shape)?, labels })
    }

    /// Sums over the labels that are not `needed`.
    fn keeping(self, needed: &[Label]) -> Result<Term> {
        let summed = (0..).zip(&self.labels).filter(|(_, label)| !needed.contains(label));
        let dims: Vec<isize> = summed.map(|(dim, _)| dim).collect();
        let tensor = if dims.is_empty() { self.tensor } else { self.tensor.sum_dim(dims, false)? };
        Ok(Term { tensor, labels: self.labels.into_iter().filter(|label| needed.contains(label)).collect() })
    }

    /// The tensor with a dimension for each of `order`, of size 1 for a label that this term lacks.
    fn arranged(&self, order: &[Label]) -> Result<Tensor> {
        let axes = order.iter().map(|label| self.labels.iter().position(|own| own == label));
        let shape = axes.clone().map(|axis| axis.map_or(1, |axis| self.tensor.shape()[axis]));
        self.tensor.permuted("einsum", axes.flatten().collect())?.reshaped("einsum", shape.collect())
    }

    /// The product with `other`, summed over the labels that are not `needed`.
    fn contract(self, other: Term, needed: &[Label], sizes: &[usize]) -> Result<Term> {
        let dtype = self.tensor.dtype();
        let a = self.keeping(&[needed, &other.labels].concat())?;
        let b = other.keeping(&[needed, &a.labels].concat())?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, summed): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| needed.contains(label));
        let cols: Vec<Label> = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let labels = [&batch[..], &rows, &cols].concat();
        if summed.is_empty() {
            return Ok(Term { tensor: a.arranged(&labels)?.mul(b.arranged(&labels))?.to(dtype)?, labels });
        }
        let size = |&label: &Label| sizes[label];
        // The batch dimensions stay apart, since merging them could take a copy.
        let matrices = |term: &Term, sides: [&[Label]; 2]| {
            let shape = batch.iter().map(size).chain(sides.map(|side| side.iter().map(size).product()));
            term.arranged(&[&batch, sides[0], sides[1]].concat())?
                .to(dtype)?
                .reshaped("einsum", shape.collect())
        };
        let product = matrices(&a, [&rows, &summed])?.matmul(&matrices(&b, [&summed, &cols])?)?;
        Ok(Term { tensor: product.reshaped("einsum", labels.iter().map(size).collect())?, labels })
    }
}
