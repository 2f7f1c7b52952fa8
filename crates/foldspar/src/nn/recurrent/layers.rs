//! Stacks of recurrent cells that run along whole sequences.

use super::{Cell, Kind, Nonlinearity, State, Weight, each, pair, single};
use crate::Error;
use crate::nn::sequential::stack;
use crate::nn::{Dropout, Param, Visitor};
use crate::ops::named;
use crate::prelude::*;

options! {
    /// The options of [`Rnn`], [`Lstm`] and [`Gru`].
    pub struct RnnOptions {
        /// How many layers are stacked, 1 by default.
        num_layers: usize = 1,
        /// Whether the cells have biases, as they do by default.
        bias: bool = true,
        /// Whether a batch is `[batch, length, _]`. By default it is `[length, batch, _]`. States are not affected.
        batch_first: bool = false,
        /// The probability of dropout between layers.
        dropout: f64 = 0.0,
        /// Gives each layer a second cell that runs backward. Their outputs lie side by side.
        bidirectional: bool = false,
        /// The function of an [`Rnn`].
        nonlinearity: Nonlinearity = Nonlinearity::Tanh,
        /// A smaller size to which an [`Lstm`] projects its hidden state.
        proj_size: Option<usize> = None,
    }
}

#[derive(Clone, Debug)]
pub(super) struct Stack<W = Param> {
    /// For each layer, the forward cell and perhaps the backward one.
    pub layers: Vec<Vec<Cell<W>>>,
    pub batch_first: bool,
    pub dropout: Dropout,
}

impl Stack {
    fn new(kind: Kind, inputs: usize, hidden: usize, options: &RnnOptions) -> Result<Stack> {
        let (kind, projected) = (kind.with(options.nonlinearity)?, options.proj_size);
        if hidden == 0 {
            return Err(Error::value("", "the hidden size is 0; it must be 1 or more"));
        }
        if let Some(size) = projected.filter(|size| kind != Kind::Lstm || !(1..hidden).contains(size)) {
            let rule = format!("only Lstm takes one, above 0 and below the hidden size of {hidden}");
            return Err(Error::value("", format!("`proj_size` is {size}; {rule}")));
        }
        let directions = 1 + usize::from(options.bidirectional);
        let layers = stack(options.num_layers, |layer| {
            let inputs = if layer == 0 { inputs } else { directions * projected.unwrap_or(hidden) };
            stack(directions, |_| Cell::new(kind, inputs, hidden, options.bias, projected))
        })?;
        Ok(Stack { layers, batch_first: options.batch_first, dropout: Dropout::new(options.dropout)? })
    }
}

impl<W: Weight> Stack<W> {
    pub fn forward(&self, input: &Tensor, state: Option<State>) -> Result<(Tensor, State)> {
        let (first, cells) = (&self.layers[0][0], self.layers.len() * self.layers[0].len());
        let length_axis = usize::from(self.batch_first && input.dim() == 3);
        if !(2..=3).contains(&input.dim()) || input.shape()[length_axis] == 0 {
            let form = if self.batch_first { "[batch, length, inputs]" } else { "[length, batch, inputs]" };
            let rule = format!("it takes {form} or [length, inputs], with a length of 1 or more");
            return Err(Error::shape("", format!("got {}; {rule}", input.shape())));
        }
        if input.dim() == 2 {
            let state = each(&first.start(state, &[cells], input)?, |part| part.unsqueeze(1))?;
            let (output, state) = self.run(input.unsqueeze(1)?, &state)?;
            return Ok((output.squeeze_dim(1)?, each(&state, |part| part.squeeze_dim(1))?));
        }
        let state = first.start(state, &[cells, input.shape()[1 - length_axis]], input)?;
        let (output, state) = self.run(input.transpose(0, length_axis as isize)?, &state)?;
        Ok((output.transpose(0, length_axis as isize)?, state))
    }

    /// For `[length, batch, inputs]`, and a state of `[cells, batch, _]`.
    fn run(&self, mut x: Tensor, start: &[Tensor]) -> Result<(Tensor, State)> {
        let mut ends: Vec<State> = Vec::new();
        for (at, layer) in self.layers.iter().enumerate() {
            let input = if at == 0 { x } else { self.dropout.forward(&x)? };
            let mut outputs = Vec::new();
            for (direction, cell) in layer.iter().enumerate() {
                let mut state = each(start, |part| part.select(0, ends.len() as isize))?;
                outputs.push(sweep(cell, &input, &mut state, direction == 1)?);
                ends.push(state);
            }
            x = Tensor::join(&outputs, 2)?;
        }
        let stacked = |part: usize| Tensor::stack(&ends.iter().map(|end| &end[part]).collect::<Vec<_>>(), 0);
        Ok((x, (0..start.len()).map(stacked).collect::<Result<_>>()?))
    }
}

/// Runs `cell` along `input`, and gives its hidden state at each position.
fn sweep(cell: &Cell<impl Weight>, input: &Tensor, state: &mut State, is_backward: bool) -> Result<Tensor> {
    let mut steps = cell.project(input).unbind(0)?;
    for count in 0..steps.len() {
        let at = if is_backward { steps.len() - 1 - count } else { count };
        *state = cell.step(&steps[at], state)?;
        steps[at] = state[0].clone();
    }
    Tensor::stack(&steps, 0)
}

macro_rules! layer {
    ($(#[$doc:meta])* $Name:ident, $kind:expr) => {
        $(#[$doc])*
        ///
        /// Its parameters are the cell's, with suffixes such as `_l0` and `_l1_reverse`. A state is
        /// `[layers * directions, batch, hidden]`, and zeros if it is not given. For one sequence, the input and
        /// the state both lack the batch dimension.
        #[derive(Clone, Debug)]
        pub struct $Name(Stack);

        impl $Name {
            /// One layer from `inputs` features to a state of `hidden`.
            pub fn new(inputs: usize, hidden: usize) -> Result<$Name> {
                $Name::with(inputs, hidden, RnnOptions::new())
            }

            #[doc = concat!("[`", stringify!($Name), "::new`], with options.")]
            pub fn with(inputs: usize, hidden: usize, options: RnnOptions) -> Result<$Name> {
                named(stringify!($Name), || Stack::new($kind, inputs, hidden, &options).map($Name))
            }
        }

        impl Module for $Name {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                self.0.visit(visitor);
            }
        }
    };
}

impl Module for Stack {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (at, layer) in self.layers.iter().enumerate() {
            for (cell, direction) in layer.iter().zip(["", "_reverse"]) {
                cell.visit(visitor, &format!("_l{at}{direction}"));
            }
        }
        visitor.child("dropout", &self.dropout);
    }
}

layer! {
    /// [`RnnCell`](super::RnnCell)s that run along sequences.
    Rnn, Kind::Plain(Nonlinearity::Tanh)
}

layer! {
    /// [`LstmCell`](super::LstmCell)s that run along sequences.
    ///
    /// ```
    /// use foldspar::nn::{Lstm, RnnOptions};
    /// use foldspar::prelude::*;
    ///
    /// let lstm = Lstm::with(4, 8, RnnOptions::new().bidirectional(true))?;
    /// let (output, (hidden, _cell)) = lstm.forward(&Tensor::randn([5, 3, 4])?, None)?;
    /// assert_eq!(output.shape(), [5, 3, 16]);
    /// assert_eq!(hidden.shape(), [2, 3, 8]);
    /// # Ok::<(), foldspar::Error>(())
    /// ```
    Lstm, Kind::Lstm
}

layer! {
    /// [`GruCell`](super::GruCell)s that run along sequences.
    Gru, Kind::Gru
}

impl Rnn {
    /// The last layer's output at each position, and each cell's last hidden state.
    pub fn forward(&self, input: &Tensor, hidden: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let (output, mut state) = named("Rnn", || self.0.forward(input, single(hidden)))?;
        Ok((output, state.remove(0)))
    }
}

impl Lstm {
    /// The last layer's output at each position, and each cell's last hidden state and cell state.
    pub fn forward(
        &self,
        input: &Tensor,
        state: Option<(&Tensor, &Tensor)>,
    ) -> Result<(Tensor, (Tensor, Tensor))> {
        let (output, mut state) = named("Lstm", || self.0.forward(input, pair(state)))?;
        Ok((output, (state.remove(0), state.remove(0))))
    }
}

impl Gru {
    /// The last layer's output at each position, and each cell's last hidden state.
    pub fn forward(&self, input: &Tensor, hidden: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let (output, mut state) = named("Gru", || self.0.forward(input, single(hidden)))?;
        Ok((output, state.remove(0)))
    }
}
