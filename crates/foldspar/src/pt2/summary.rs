//! What a program is, for a look at it.

use std::collections::BTreeMap;
use std::fmt;

use super::Port;
use super::build::Census;
use super::weights::Weights;
use crate::Tensor;
use crate::nn::{Module, Param};

/// The facts of an exported program. It prints as `foldspar inspect` shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The version of PyTorch that exported it.
    pub torch_version: String,
    /// The inputs, in the order of a call by position. Nested ones are flattened.
    pub inputs: Vec<Port>,
    /// The outputs, flattened, and without any that are `None`.
    pub outputs: Vec<Port>,
    /// The number of elements in the parameters. Tied ones count once.
    pub parameters: usize,
    /// The bytes in the parameters, buffers and constants.
    pub weight_bytes: usize,
    /// How many nodes call each operator.
    pub operators: BTreeMap<String, usize>,
    /// The operators that foldspar lacks. The program loads only if there are none.
    pub missing: Vec<String>,
}

impl Summary {
    /// One that has no inputs or outputs yet.
    pub(super) fn of(torch_version: &str, weights: &Weights, census: Census) -> Summary {
        let total = |cells: &[Param], measure: fn(&Tensor) -> usize| {
            cells.iter().fold(0usize, |total, cell| total.saturating_add(measure(&cell.get())))
        };
        Summary {
            torch_version: torch_version.to_owned(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            parameters: total(&weights.parameters(), Tensor::numel),
            weight_bytes: total(&weights.cells, |tensor| tensor.numel() * tensor.element_size()),
            operators: census.counts,
            missing: census.missing.into_iter().collect(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "exported by PyTorch {}", self.torch_version.escape_debug())?;
        writeln!(f, "{} parameters, {} bytes of weights", self.parameters, self.weight_bytes)?;
        for (title, ports) in [("inputs", &self.inputs), ("outputs", &self.outputs)] {
            writeln!(f, "{title}")?;
            ports.iter().try_for_each(|port| writeln!(f, "  {port}"))?;
        }
        let mut operators: Vec<(&String, &usize)> = self.operators.iter().collect();
        operators.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        writeln!(f, "operators")?;
        operators.iter().try_for_each(|(name, count)| writeln!(f, "{count:>7}  {name}"))?;
        write!(f, "missing operators{}", if self.missing.is_empty() { ": none" } else { "" })?;
        self.missing.iter().try_for_each(|name| write!(f, "\n  {name}"))
    }
}
