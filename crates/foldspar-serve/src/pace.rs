//! How fast a model has lately been.

use std::collections::VecDeque;
use std::time::Duration;

use foldspar::{Shape, Tensor};

/// Handing a request to a sleeping worker, and its answer back, takes about as long as this.
const QUICK: Duration = Duration::from_micros(100);

/// So few that the model's cache still has a plan for each.
const RECENT_SHAPES: usize = 8;

#[derive(Default)]
pub(crate) struct Pace {
    /// Running means of the seconds for an element of input, and for a request. Zero until a batch has run.
    pub per_element: f64,
    pub per_request: f64,
    /// The sizes of the inputs of the latest calls, newest first, and whether each was quick.
    recent: VecDeque<(Vec<Shape>, bool)>,
}

impl Pace {
    /// Notes that a call on `inputs`, which joined so many `requests`, took `time`.
    pub fn note(&mut self, inputs: &[Tensor], requests: usize, time: Duration) {
        // A call that compiles, or is kept from its core, says little of the next: a mean rises by steps.
        let blend = |mean: f64, new: f64| if mean == 0.0 { new } else { (mean + new.min(4.0 * mean)) / 2.0 };
        self.per_element = blend(self.per_element, time.as_secs_f64() / elements(inputs).max(1) as f64);
        self.per_request = blend(self.per_request, time.as_secs_f64() / requests as f64);
        let known = self.position(inputs).and_then(|at| self.recent.remove(at));
        let shapes = known.map_or_else(|| inputs.iter().map(|it| it.shape().clone()).collect(), |it| it.0);
        self.recent.truncate(RECENT_SHAPES - 1);
        self.recent.push_front((shapes, time < QUICK && are_plain(inputs)));
    }

    /// Whether a recent call on inputs of these sizes was quick.
    pub fn was_quick(&self, inputs: &[Tensor]) -> bool {
        are_plain(inputs) && self.position(inputs).is_some_and(|at| self.recent[at].1)
    }

    fn position(&self, inputs: &[Tensor]) -> Option<usize> {
        self.recent.iter().position(|(shapes, _)| shapes.iter().eq(inputs.iter().map(Tensor::shape)))
    }
}

/// Whether their sizes alone decide the plan. Other strides need another, and maybe a copy.
fn are_plain(inputs: &[Tensor]) -> bool {
    inputs.iter().all(Tensor::is_contiguous)
}

pub(crate) fn elements(tensors: &[Tensor]) -> usize {
    tensors.iter().fold(0, |total, tensor| total.saturating_add(tensor.numel()))
}
