//! A request, and the two ways in which it ends.

use std::fmt;
use std::time::Duration;

use foldspar::{Error, ErrorKind, Result, Tensor};

use crate::Port;
use crate::port::listed;

/// The inputs of one call.
#[derive(Clone, Debug)]
pub struct Request {
    tensors: Vec<Tensor>,
    names: Option<Vec<String>>,
    pub(crate) timeout: Option<Duration>,
}

impl Request {
    /// Inputs in the order of [`Engine::inputs`](crate::Engine::inputs).
    pub fn new(inputs: impl IntoIterator<Item = Tensor>) -> Request {
        Request { tensors: inputs.into_iter().collect(), names: None, timeout: None }
    }

    /// Inputs under their names.
    pub fn named<N: Into<String>>(inputs: impl IntoIterator<Item = (N, Tensor)>) -> Request {
        let (names, tensors) = inputs.into_iter().map(|(name, tensor)| (name.into(), tensor)).unzip();
        Request { tensors, names: Some(names), timeout: None }
    }

    setters! {
        /// How long the answer may take, in place of [`Options::timeout`](crate::Options::timeout).
        timeout: Duration,
    }

    /// The tensors in the order of `ports`, which they fit.
    pub(crate) fn arrange(&self, ports: &[Port]) -> Result<Vec<Tensor>> {
        let refuse = |fault| Error::value("run", format!("{fault}; the model takes {}", listed(ports)));
        let tensors = match &self.names {
            Some(names) => self.by_name(names, ports).map_err(refuse)?,
            None if self.tensors.len() == ports.len() => self.tensors.clone(),
            None => return Err(refuse(format!("got {} inputs", self.tensors.len()))),
        };
        ports.iter().zip(&tensors).try_for_each(|(port, tensor)| port.check(tensor))?;
        Ok(tensors)
    }

    fn by_name(&self, names: &[String], ports: &[Port]) -> Result<Vec<Tensor>, String> {
        let mut found = vec![None; ports.len()];
        for (name, tensor) in names.iter().zip(&self.tensors) {
            let place = ports.iter().position(|port| port.name == *name);
            let place = place.ok_or_else(|| format!("there is no input {name:?}"))?;
            if found[place].replace(tensor.clone()).is_some() {
                return Err(format!("input {name:?} is given twice"));
            }
        }
        let present = |(tensor, port): (Option<Tensor>, &Port)| {
            tensor.ok_or_else(|| format!("input {:?} is missing", port.name))
        };
        found.into_iter().zip(ports).map(present).collect()
    }
}

/// The outputs of one request, and how they came about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// On the CPU, in the order of [`Engine::outputs`](crate::Engine::outputs).
    pub outputs: Vec<Tensor>,
    /// The version of the model that gave them all. The first is 1, and each reload adds 1.
    pub version: u64,
    /// How many requests ran together, this one included.
    pub batch_size: usize,
    /// How long the request waited.
    pub queue_time: Duration,
    /// How long its batch ran.
    pub compute_time: Duration,
}

/// Why a request has no answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    /// The model refuses these inputs: a name, a dtype, a shape, or a value such as an index.
    Invalid(Error),
    /// The queue is full, or too long to get through in time. The request did not run, and may be sent again.
    Overloaded,
    /// The deadline passed.
    TimedOut,
    /// Memory ran out, the device failed, or the model panicked.
    Internal(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        match error.kind() {
            ErrorKind::Shape | ErrorKind::DType | ErrorKind::Index | ErrorKind::Value => {
                Failure::Invalid(error)
            }
            _ => Failure::Internal(error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Invalid(error) | Failure::Internal(error) => error.fmt(f),
            Failure::Overloaded => f.write_str("the model is overloaded: its queue is full; try again later"),
            Failure::TimedOut => f.write_str("the request's timeout passed before its answer was ready"),
        }
    }
}

impl std::error::Error for Failure {}

pub(crate) type Outcome = Result<Answer, Failure>;
