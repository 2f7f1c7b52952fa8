//! Models as trees of named parameters, buffers and modes.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{Display, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Buffer, Loading, Param};
use crate::compile::trace;
use crate::io::{IncompatibleKeys, StateDict};
use crate::ops::named;
use crate::{Result, Tensor, TensorOptions};

/// Anything that holds parameters, buffers or layers.
///
/// Derive it, and each field is visited under its name. Numbers, strings, and `Option`, `Box`,
/// `Arc`, `Vec`, arrays and `BTreeMap`s of modules are modules too. Mark any other field `#[module(skip)]`.
pub trait Module {
    /// Shows `visitor` each part, with [`Visitor::child`].
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// Each parameter once, however often it is tied.
    fn parameters(&self) -> Vec<Param> {
        self.named_parameters().into_iter().map(|(_, param)| param).collect()
    }

    /// Each parameter once, with its first dotted name, such as `layers.0.weight`.
    fn named_parameters(&self) -> Vec<(String, Param)> {
        distinct(self, |part| if let Part::Param(param) = part { Some(param) } else { None })
    }

    /// Each buffer once, with its first dotted name.
    fn named_buffers(&self) -> Vec<(String, Buffer)> {
        let cells =
            distinct(self, |part| if let Part::Buffer(Buffer(cell)) = part { Some(cell) } else { None });
        cells.into_iter().map(|(name, cell)| (name, Buffer(cell))).collect()
    }

    /// The values of every parameter and buffer, under each name that it has. Later steps do not change them.
    fn state_dict(&self) -> Result<StateDict> {
        named("state_dict", || super::state::state_dict(self))
    }

    /// Gives each parameter and buffer its values in `state`, cast to its type and memory format. One name is
    /// enough for a tied parameter. If any name is missing, extra or misshapen, the error lists them all and
    /// nothing changes.
    fn load_state_dict(&self, state: &StateDict) -> Result<()> {
        named("load_state_dict", || Loading::prepare(self, state, true)?.apply().map(drop))
    }

    /// [`Module::load_state_dict`] that returns the missing and extra names instead of refusing them, as
    /// `strict=False` in PyTorch. A wrong shape is still an error.
    fn load_partial_state_dict(&self, state: &StateDict) -> Result<IncompatibleKeys> {
        named("load_partial_state_dict", || Loading::prepare(self, state, false)?.apply())
    }

    /// Forgets the gradient of every parameter.
    fn zero_grad(&self) {
        self.parameters().iter().for_each(Param::zero_grad);
    }

    /// Freezes every parameter, or lets each train again.
    fn set_requires_grad(&self, requires_grad: bool) {
        self.parameters().iter().for_each(|param| param.set_requires_grad(requires_grad));
    }

    /// Puts every layer in training mode, which is how each starts.
    fn train(&self) {
        set_training(self, true);
    }

    /// Puts every layer in evaluation mode: no dropout, and running statistics in place of the batch's.
    fn eval(&self) {
        set_training(self, false);
    }

    /// Converts the parameters and buffers, in place: their device, the type of floating-point ones only,
    /// and the memory format of those that have its rank. If one fails, none changes.
    fn to(&self, options: impl Into<TensorOptions>) -> Result<()>
    where
        Self: Sized,
    {
        convert(self, &options.into())
    }

    /// Moves the parameters and buffers as [`Tensor::to_gpu`] does. If one fails, none moves.
    fn to_gpu(&self) -> Result<()> {
        convert(self, &crate::gpu::or_cpu().into())
    }
}

/// A module with one input and one output.
pub trait Layer: Module + Send + Sync {
    /// Applies the layer.
    fn forward(&self, input: &Tensor) -> Result<Tensor>;
}

/// Whether a layer is training. [`Module::train`] and [`Module::eval`] set each one that a model holds.
#[derive(Debug)]
pub struct Mode(Arc<AtomicBool>);

impl Mode {
    /// Whether the layer is in training mode.
    pub fn is_training(&self) -> bool {
        let training = self.0.load(Ordering::Relaxed);
        if trace::is_tracing() {
            trace::depend_on(Mode(self.0.clone()), training);
        }
        training
    }
}

/// Training mode.
impl Default for Mode {
    fn default() -> Mode {
        Mode(Arc::new(true.into()))
    }
}

impl Clone for Mode {
    fn clone(&self) -> Mode {
        Mode(Arc::new(self.is_training().into()))
    }
}

enum Part<'a> {
    Param(&'a Param),
    Buffer(&'a Buffer),
    Mode(&'a Mode),
}

/// Walks the parts of a [`Module`].
pub struct Visitor<'a> {
    path: String,
    found: &'a mut dyn FnMut(&str, Part<'_>),
}

impl Visitor<'_> {
    /// Visits `module` under `name`.
    pub fn child<M: Module + ?Sized>(&mut self, name: impl Display, module: &M) {
        let parent = self.path.len();
        // Writing to a `String` cannot fail.
        let _ = write!(self.path, "{}{name}", if parent == 0 { "" } else { "." });
        module.visit(self);
        self.path.truncate(parent);
    }
}

fn walk<M: Module + ?Sized>(module: &M, found: &mut dyn FnMut(&str, Part<'_>)) {
    module.visit(&mut Visitor { path: String::new(), found });
}

/// The cells that `pick` finds, each once and under its first name.
fn distinct<M: Module + ?Sized>(module: &M, pick: fn(Part<'_>) -> Option<&Param>) -> Vec<(String, Param)> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    walk(module, &mut |name, part| {
        found.extend(
            pick(part).filter(|cell| seen.insert(cell.id())).map(|cell| (name.to_owned(), cell.clone())),
        );
    });
    found
}

fn convert<M: Module + ?Sized>(module: &M, options: &TensorOptions) -> Result<()> {
    let cells = cells(module);
    let convert = |(_, cell): &(String, Param)| {
        let values = cell.get().detach();
        let dtype = options.dtype.filter(|_| values.is_floating_point() || values.is_complex());
        let memory_format = options.memory_format.filter(|format| format.order(values.dim()).is_some());
        values.to(TensorOptions { dtype, memory_format, ..options.clone() })
    };
    let converted: Vec<Tensor> = cells.iter().map(convert).collect::<Result<_>>()?;
    cells.iter().zip(converted).for_each(|((_, cell), values)| cell.set(values));
    Ok(())
}

fn set_training<M: Module + ?Sized>(module: &M, training: bool) {
    walk(module, &mut |_, part| {
        if let Part::Mode(mode) = part {
            mode.0.store(training, Ordering::Relaxed);
        }
    });
}

/// The cell of every parameter and buffer, under each name that it has.
pub(crate) fn cells<M: Module + ?Sized>(module: &M) -> Vec<(String, Param)> {
    let mut found = Vec::new();
    walk(module, &mut |name, part| {
        if let Part::Param(cell) | Part::Buffer(Buffer(cell)) = part {
            found.push((name.to_owned(), cell.clone()));
        }
    });
    found
}

macro_rules! parts {
    ($($Part:ident),*) => {$(
        impl Module for $Part {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                (visitor.found)(&visitor.path, Part::$Part(self));
            }
        }
    )*};
}

parts!(Param, Buffer, Mode);

macro_rules! plain {
    ($($Plain:ty),*) => {$(
        impl Module for $Plain {
            fn visit(&self, _: &mut Visitor<'_>) {}
        }
    )*};
}

plain!(bool, i32, i64, isize, u32, u64, usize, f32, f64, String);

macro_rules! pointers {
    ($($Pointer:ty),*) => {$(
        impl<M: Module + ?Sized> Module for $Pointer {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                M::visit(self, visitor);
            }
        }
    )*};
}

pointers!(&M, Box<M>, Arc<M>);

impl<L: Layer + ?Sized> Layer for Box<L> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        L::forward(self, input)
    }
}

impl<L: Layer + ?Sized> Layer for Arc<L> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        L::forward(self, input)
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().enumerate().for_each(|(at, module)| visitor.child(at, module));
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }
}

impl<K: Display, M: Module> Module for BTreeMap<K, M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|(name, module)| visitor.child(name, module));
    }
}
