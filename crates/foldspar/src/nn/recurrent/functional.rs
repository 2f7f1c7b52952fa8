//! Recurrent layers and cells whose weights are arguments, as PyTorch's operators have them.

use super::layers::Stack;
use super::{Cell, Kind, State};
use crate::Error;
use crate::nn::Dropout;
use crate::prelude::*;

/// How [`run_layers`] reads its weights and its input.
pub(crate) struct Sequence {
    pub has_biases: bool,
    pub num_layers: usize,
    pub dropout: f64,
    pub train: bool,
    pub bidirectional: bool,
    pub batch_first: bool,
}

/// The output and then each part of the last state. `weights` lists each cell's in the order of a state dict.
pub(crate) fn run_layers(
    kind: Kind,
    input: &Tensor,
    state: State,
    weights: &[Tensor],
    how: Sequence,
) -> Result<Vec<Tensor>> {
    check_state(kind, &state)?;
    let (directions, least) = (1 + usize::from(how.bidirectional), if how.has_biases { 4 } else { 2 });
    let cells = how.num_layers.saturating_mul(directions);
    let each = weights.len().checked_div(cells).unwrap_or(0);
    if each * cells != weights.len() || !(least..=least + usize::from(kind == Kind::Lstm)).contains(&each) {
        let count = weights.len();
        return Err(Error::value("", format!("got {count} weights for {cells} cells; each takes {least}")));
    }
    let cell = |weights: &[Tensor]| Cell {
        kind,
        weight_ih: weights[0].clone(),
        weight_hh: weights[1].clone(),
        bias_ih: how.has_biases.then(|| weights[2].clone()),
        bias_hh: how.has_biases.then(|| weights[3].clone()),
        weight_hr: weights.get(least).cloned(),
    };
    let layers =
        weights.chunks(each * directions).map(|layer| layer.chunks(each).map(cell).collect()).collect();
    let dropout = Dropout::new(if how.train { how.dropout } else { 0.0 })?;
    let (output, state) =
        Stack { layers, batch_first: how.batch_first, dropout }.forward(input, Some(state))?;
    Ok([vec![output], state].concat())
}

/// The next state of a batch.
pub(crate) fn run_cell(
    kind: Kind,
    input: &Tensor,
    state: State,
    [weight_ih, weight_hh]: [Tensor; 2],
    [bias_ih, bias_hh]: [Option<Tensor>; 2],
) -> Result<State> {
    check_state(kind, &state)?;
    let (bias_ih, bias_hh) = match (bias_ih, bias_hh) {
        (None, Some(bias)) if kind != Kind::Gru => (Some(bias), None),
        both => both,
    };
    let cell = Cell { kind, weight_ih, weight_hh, bias_ih, bias_hh, weight_hr: None };
    cell.step(&cell.project(input)?, &cell.start(Some(state), &[input.size(0)?], input)?)
}

fn check_state(kind: Kind, state: &State) -> Result<()> {
    let wanted = 1 + usize::from(kind == Kind::Lstm);
    if state.len() == wanted {
        return Ok(());
    }
    Err(Error::value("", format!("got a state of {} tensors; it must be {wanted}", state.len())))
}
