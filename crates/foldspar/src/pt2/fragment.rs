//! A bare graph whose caller keeps the weights, as `torch.compile` hands over.

use std::sync::Mutex;

use super::build::Census;
use super::frame::{self, Frame};
use super::graph::Graph;
use super::schema;
use super::stages::Stages;
use crate::aten::Value;
use crate::autograd::no_grad;
use crate::nn::{Buffer, Param};
use crate::threads::lock;
use crate::{Device, Error, Result, Tensor, device};

/// A graph that runs as compiled plans, and records no gradients.
pub struct Fragment {
    graph: Graph,
    stages: Stages,
    /// They hold the weights during a call, so calls take turns.
    cells: Mutex<Vec<Param>>,
    /// What the cells hold between calls, so that they keep no model alive.
    nothing: Tensor,
}

impl Fragment {
    /// Reads a graph in the JSON of a `.pt2` file. Its first `weights` inputs seldom change.
    pub fn parse(json: &str, weights: usize) -> Result<Fragment> {
        let (source, mut census) = (schema::parse(json.as_bytes())?, Census::default());
        let graph = Graph::main(&source, &(0..weights).map(Some).collect::<Vec<_>>(), &mut census)?;
        if let Some(name) = census.missing.first() {
            return Err(Error::value("compile", format!("the graph calls {name}, which foldspar lacks")));
        }
        let nothing = Tensor::zeros([0])?;
        let cells = (0..weights).map(|_| Buffer::new(nothing.clone()).0).collect();
        Ok(Fragment { stages: Stages::of(&graph, weights), graph, cells: Mutex::new(cells), nothing })
    }

    /// The outputs, on the `device` of the weights and inputs. Work on `weights` is kept with their memory, and serves
    /// each call that is given them again.
    pub fn run(&self, device: Device, weights: Vec<Tensor>, inputs: Vec<Value>) -> Result<Vec<Tensor>> {
        let cells = lock(&self.cells);
        let (got, wanted) =
            ((weights.len(), weights.len() + inputs.len()), (cells.len(), self.graph.inputs.len()));
        if got != wanted {
            return Err(Error::value("run", format!("got {got:?} weights and inputs; it takes {wanted:?}")));
        }
        cells.iter().zip(weights).for_each(|(cell, weight)| cell.set(weight));
        let run = || {
            let mut frame = Frame::new(&self.graph, &cells, false);
            for (slot, value) in self.graph.inputs[cells.len()..].iter().flatten().zip(inputs) {
                frame.set(*slot, value);
            }
            self.stages.run(&self.graph, &cells, &mut frame)?;
            self.graph.outputs.iter().map(|output| frame::tensor(&frame.evaluate(output)?)).collect()
        };
        let outputs = device::with_ambient(device, || no_grad(run));
        cells.iter().for_each(|cell| cell.set(self.nothing.clone()));
        outputs
    }
}
