//! Tensors as text.

use std::fmt;

use crate::Tensor;

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<String> =
            self.scalars().map_err(|_| fmt::Error)?.iter().map(|x| x.to_string()).collect();
        write!(f, "tensor([{}], size={}, dtype={})", values.join(", "), self.shape(), self.dtype())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
