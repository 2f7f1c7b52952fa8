//! Layers in a row.

use std::fmt;

use super::{Layer, Module, Visitor};
use crate::{Error, Result, Tensor};

/// Layers that each take the output of the one before. A layer's name is its position, unless it is given one.
///
/// ```
/// use foldspar::nn::{Linear, Relu, Sequential};
/// use foldspar::prelude::*;
///
/// let model = Sequential::new().then(Linear::new(4, 8)?).then(Relu).then(Linear::new(8, 2)?).then_fn(|x| x.mul(2));
/// assert_eq!(model.forward(&Tensor::randn([5, 4])?)?.shape(), [5, 2]);
/// assert_eq!(model.named_parameters()[2].0, "2.weight");
/// # Ok::<(), foldspar::Error>(())
/// ```
#[derive(Default)]
pub struct Sequential(Vec<(String, Box<dyn Layer>)>);

impl Sequential {
    /// No layers yet.
    pub fn new() -> Sequential {
        Sequential::default()
    }

    /// Appends `layer`.
    #[must_use]
    pub fn then(mut self, layer: impl Layer + 'static) -> Sequential {
        self.0.push((self.0.len().to_string(), Box::new(layer)));
        self
    }

    /// Appends a function. Parameters that it captures are not among the model's.
    #[must_use]
    pub fn then_fn(self, function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Sequential {
        self.then(Function(function))
    }

    /// Appends `layer` under `name`, which must be new, have no dot, and not be another position.
    pub fn then_named(mut self, name: &str, layer: impl Layer + 'static) -> Result<Sequential> {
        let is_taken = self.0.iter().any(|(old, _)| old == name)
            || name.parse().is_ok_and(|at: usize| at != self.0.len());
        if is_taken || name.is_empty() || name.contains('.') {
            let rule = "it must be new and not empty, have no dot, and not be another position";
            return Err(Error::value("Sequential", format!("a layer's name is {name:?}; {rule}")));
        }
        self.0.push((name.to_owned(), Box::new(layer)));
        Ok(self)
    }

    /// The layers, in order.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = &dyn Layer> {
        self.0.iter().map(|(_, layer)| &**layer)
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.iter().for_each(|(name, layer)| visitor.child(name, layer));
    }
}

impl Layer for Sequential {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.layers().try_fold(input.clone(), |x, layer| layer.forward(&x))
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sequential")?;
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

struct Function<F>(F);

impl<F> Module for Function<F> {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync> Layer for Function<F> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0(input)
    }
}

/// The most layers of a stack that one constructor builds.
const MAX_DEPTH: usize = 1 << 16;

/// The layer that `make` gives for each position below `depth`.
pub(super) fn stack<T>(depth: usize, make: impl FnMut(usize) -> Result<T>) -> Result<Vec<T>> {
    if !(1..=MAX_DEPTH).contains(&depth) {
        return Err(Error::value("", format!("got {depth} layers; it takes 1 to {MAX_DEPTH}")));
    }
    (0..depth).map(make).collect()
}
