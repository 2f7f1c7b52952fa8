//! What a served model takes and gives.

use std::fmt;

use foldspar::pt2::{self, Size};
use foldspar::{DType, Error, Result, Shape, Tensor};

/// An input or an output of a served model. It prints as `x: float32 [-1, 4]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name. The outputs of a file are `output_0`, `output_1` and so on.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its sizes, with `None` for one that may vary.
    pub shape: Vec<Option<usize>>,
}

impl Port {
    /// A port for [`Source::function`](crate::Source::function).
    pub fn new(name: impl Into<String>, dtype: DType, shape: impl Into<Vec<Option<usize>>>) -> Port {
        Port { name: name.into(), dtype, shape: shape.into() }
    }

    pub(crate) fn of(name: String, port: &pt2::Port) -> Port {
        let fixed = |size: &Size| if let Size::Fixed(size) = size { Some(*size) } else { None };
        Port { name, dtype: port.dtype, shape: port.shape.iter().map(fixed).collect() }
    }

    /// The sizes, with -1 for one that may vary.
    pub(crate) fn dims(&self) -> Vec<i64> {
        self.shape.iter().map(|size| size.map_or(-1, |size| size as i64)).collect()
    }

    pub(crate) fn check(&self, tensor: &Tensor) -> Result<()> {
        if tensor.dtype() != self.dtype {
            return Err(Error::dtype("run", format!("got dtype {}; expected {self}", tensor.dtype())));
        }
        self.check_shape(tensor.shape())
    }

    pub(crate) fn check_shape(&self, shape: &Shape) -> Result<()> {
        let fits = |(wanted, &size): (&Option<usize>, &usize)| wanted.is_none_or(|wanted| wanted == size);
        if shape.len() != self.shape.len() || !self.shape.iter().zip(shape.iter()).all(fits) {
            return Err(Error::shape("run", format!("got shape {shape}; expected {self}")));
        }
        Ok(())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {:?}", self.name, self.dtype, self.dims())
    }
}

/// The ports in one line, for a message.
pub(crate) fn listed(ports: &[Port]) -> String {
    format!("({})", ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", "))
}
