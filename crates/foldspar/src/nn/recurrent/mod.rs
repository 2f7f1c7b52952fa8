//! Recurrent cells, and layers that run them along sequences.

mod cells;
mod functional;
mod layers;

pub use cells::{GruCell, LstmCell, RnnCell, RnnCellOptions};
use foldspar_core::formula;
pub(crate) use functional::{Sequence, run_cell, run_layers};
pub use layers::{Gru, Lstm, Rnn, RnnOptions};

use super::Param;
use super::init::default_param;
use crate::Error;
use crate::ops::Typing;
use crate::prelude::*;

/// The function of a plain recurrent cell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nonlinearity {
    /// The hyperbolic tangent.
    #[default]
    Tanh,
    /// `max(x, 0)`.
    Relu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain(Nonlinearity),
    Lstm,
    Gru,
}

impl Kind {
    /// This kind with the `nonlinearity` that the options ask for.
    fn with(self, nonlinearity: Nonlinearity) -> Result<Kind> {
        match (self, nonlinearity) {
            (Kind::Plain(_), _) => Ok(Kind::Plain(nonlinearity)),
            (_, Nonlinearity::Tanh) => Ok(self),
            _ => Err(Error::value(
                "",
                format!("got {nonlinearity:?}; only Rnn and RnnCell take a nonlinearity"),
            )),
        }
    }
}

/// The hidden state, and for an LSTM its cell state too.
type State = Vec<Tensor>;

/// What a cell keeps a weight in: a layer has a `Param`, and an operator is handed a `Tensor`.
trait Weight {
    fn get(&self) -> Tensor;
}

impl Weight for Param {
    fn get(&self) -> Tensor {
        Param::get(self)
    }
}

impl Weight for Tensor {
    fn get(&self) -> Tensor {
        self.clone()
    }
}

fn values(weight: &Option<impl Weight>) -> Option<Tensor> {
    weight.as_ref().map(Weight::get)
}

/// The parameters of one cell.
#[derive(Clone, Debug)]
struct Cell<W = Param> {
    kind: Kind,
    weight_ih: W,
    weight_hh: W,
    bias_ih: Option<W>,
    bias_hh: Option<W>,
    /// Projects an LSTM's hidden state to a smaller size.
    weight_hr: Option<W>,
}

impl Cell {
    fn new(kind: Kind, inputs: usize, hidden: usize, bias: bool, projected: Option<usize>) -> Result<Cell> {
        let rows = hidden.saturating_mul(match kind {
            Kind::Plain(_) => 1,
            Kind::Gru => 3,
            Kind::Lstm => 4,
        });
        let vector = || bias.then(|| default_param([rows], hidden)).transpose();
        Ok(Cell {
            kind,
            weight_ih: default_param([rows, inputs], hidden)?,
            weight_hh: default_param([rows, projected.unwrap_or(hidden)], hidden)?,
            bias_ih: vector()?,
            bias_hh: vector()?,
            weight_hr: projected.map(|size| default_param([size, hidden], hidden)).transpose()?,
        })
    }

    fn visit(&self, visitor: &mut super::Visitor<'_>, suffix: &str) {
        visitor.child(format_args!("weight_ih{suffix}"), &self.weight_ih);
        visitor.child(format_args!("weight_hh{suffix}"), &self.weight_hh);
        visitor.child(format_args!("bias_ih{suffix}"), &self.bias_ih);
        visitor.child(format_args!("bias_hh{suffix}"), &self.bias_hh);
        visitor.child(format_args!("weight_hr{suffix}"), &self.weight_hr);
    }
}

impl<W: Weight> Cell<W> {
    /// `given`, once its sizes are found to be `leading` and then this cell's, or else zeros.
    fn start(&self, given: Option<State>, leading: &[usize], input: &Tensor) -> Result<State> {
        let hidden = self.weight_hh.get().size(1)?;
        let cell = self.weight_hr.as_ref().map_or(Ok(hidden), |weight| weight.get().size(1))?;
        let part = |(at, size): (usize, usize)| {
            let wanted = [leading, &[size]].concat();
            match given.as_ref().map(|state| &state[at]) {
                None => Tensor::zeros_with(wanted, input),
                Some(part) if part.shape()[..] == wanted => Ok(part.clone()),
                Some(part) => Err(Error::shape(
                    "",
                    format!(
                        "a state is {} for an input of {}; it must be {wanted:?}",
                        part.shape(),
                        input.shape()
                    ),
                )),
            }
        };
        [hidden, cell]
            .into_iter()
            .take(1 + usize::from(self.kind == Kind::Lstm))
            .enumerate()
            .map(part)
            .collect()
    }

    /// The part of the gates that does not depend on the state, which a whole sequence gets from one product.
    fn project(&self, input: &Tensor) -> Result<Tensor> {
        let bias = match (values(&self.bias_ih), values(&self.bias_hh)) {
            (Some(first), Some(second)) if self.kind != Kind::Gru => Some(first.add(second)?),
            (first, _) => first,
        };
        input.linear(&self.weight_ih.get(), bias.as_ref())
    }

    /// The next state of a batch, from its `projected` input.
    fn step(&self, projected: &Tensor, state: &[Tensor]) -> Result<State> {
        let (hidden, weight) = (&state[0], self.weight_hh.get());
        let gates = || hidden.product("rnn", &weight.t()?, Some(projected));
        match self.kind {
            Kind::Plain(Nonlinearity::Tanh) => Ok(vec![gates().tanh()?]),
            Kind::Plain(Nonlinearity::Relu) => Ok(vec![gates().relu()?]),
            Kind::Lstm => {
                let [input, forget, new, output] = gates().chunks(1)?;
                let update = formula!(|c, i, f, g| f.sigmoid() * c + i.sigmoid() * g.tanh());
                let cell = state[1].map("lstm", Typing::Same, update, &[&input, &forget, &new])?;
                let shown =
                    cell.map("lstm", Typing::Same, formula!(|c, o| o.sigmoid() * c.tanh()), &[&output])?;
                let hidden =
                    self.weight_hr.iter().try_fold(shown, |x, weight| x.linear(&weight.get(), None))?;
                Ok(vec![hidden, cell])
            }
            Kind::Gru => {
                let ([reset, keep, new], recurrent) =
                    (projected.chunks(1)?, hidden.linear(&weight, values(&self.bias_hh).as_ref()));
                let [reset_h, keep_h, new_h] = recurrent.chunks(1)?;
                // Gate by gate, so that each gradient reads a saved gate and computes none again.
                let gate = |x: &Tensor, h: &Tensor| {
                    x.map("gru", Typing::Same, formula!(|x, h| (x + h).sigmoid()), &[h])
                };
                let candidate = formula!(|x, reset, h| (x + reset * h).tanh());
                let new = new.map("gru", Typing::Same, candidate, &[&gate(&reset, &reset_h), &new_h])?;
                let mix = formula!(|h, keep, new| new + keep * (h - new));
                Ok(vec![hidden.map("gru", Typing::Same, mix, &[&gate(&keep, &keep_h), &new])?])
            }
        }
    }
}

fn each(state: &[Tensor], change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<State> {
    state.iter().map(change).collect()
}

fn single(hidden: Option<&Tensor>) -> Option<State> {
    hidden.map(|hidden| vec![hidden.clone()])
}

fn pair(state: Option<(&Tensor, &Tensor)>) -> Option<State> {
    state.map(|(hidden, cell)| vec![hidden.clone(), cell.clone()])
}
