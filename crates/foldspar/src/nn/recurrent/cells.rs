//! One step of a recurrent network.

use super::{Cell, Kind, Nonlinearity, State, each, pair, single};
use crate::nn::{Module, Visitor};
use crate::ops::named;
use crate::{Error, Result, Tensor};

options! {
    /// The options of [`RnnCell`], [`LstmCell`] and [`GruCell`].
    pub struct RnnCellOptions {
        /// Whether the cell has biases, as it does by default.
        bias: bool = true,
        /// The function of an [`RnnCell`].
        nonlinearity: Nonlinearity = Nonlinearity::Tanh,
    }
}

macro_rules! cell {
    ($(#[$doc:meta])* $Name:ident, $kind:expr) => {
        $(#[$doc])*
        ///
        /// Its parameters are `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`. It takes `[batch, inputs]` or
        /// `[inputs]`, and a state that is not given is zeros.
        #[derive(Clone, Debug)]
        pub struct $Name(Cell);

        impl $Name {
            /// A cell from `inputs` features to a state of `hidden`.
            pub fn new(inputs: usize, hidden: usize) -> Result<$Name> {
                $Name::with(inputs, hidden, RnnCellOptions::new())
            }

            #[doc = concat!("[`", stringify!($Name), "::new`], with options.")]
            pub fn with(inputs: usize, hidden: usize, options: RnnCellOptions) -> Result<$Name> {
                named(stringify!($Name), || {
                    Cell::new($kind.with(options.nonlinearity)?, inputs, hidden, options.bias, None).map($Name)
                })
            }
        }

        impl Module for $Name {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                self.0.visit(visitor, "");
            }
        }
    };
}

cell! {
    /// One step of an Elman network.
    RnnCell, Kind::Plain(Nonlinearity::Tanh)
}

cell! {
    /// One step of a long short-term memory. Its gates are in the order input, forget, new, output.
    LstmCell, Kind::Lstm
}

cell! {
    /// One step of a gated recurrent unit. Its gates are in the order reset, update, new.
    GruCell, Kind::Gru
}

impl RnnCell {
    /// The next hidden state.
    pub fn forward(&self, input: &Tensor, hidden: Option<&Tensor>) -> Result<Tensor> {
        Ok(advance("RnnCell", &self.0, input, single(hidden))?.remove(0))
    }
}

impl LstmCell {
    /// The next hidden state and cell state.
    pub fn forward(&self, input: &Tensor, state: Option<(&Tensor, &Tensor)>) -> Result<(Tensor, Tensor)> {
        let mut state = advance("LstmCell", &self.0, input, pair(state))?;
        Ok((state.remove(0), state.remove(0)))
    }
}

impl GruCell {
    /// The next hidden state.
    pub fn forward(&self, input: &Tensor, hidden: Option<&Tensor>) -> Result<Tensor> {
        Ok(advance("GruCell", &self.0, input, single(hidden))?.remove(0))
    }
}

fn advance(name: &str, cell: &Cell, input: &Tensor, state: Option<State>) -> Result<State> {
    named(name, || match input.shape()[..] {
        [batch, _] => cell.step(&cell.project(input)?, &cell.start(state, &[batch], input)?),
        [_] => {
            let state = each(&cell.start(state, &[], input)?, |part| part.unsqueeze(0))?;
            each(&cell.step(&cell.project(input)?.unsqueeze(0)?, &state)?, |part| part.squeeze_dim(0))
        }
        _ => Err(Error::shape("", format!("got {}; it takes [batch, inputs] or [inputs]", input.shape()))),
    })
}
