//! Writes to a tensor. They go in place when no other tensor shares the memory, and copy otherwise.

use foldspar_core::formula;
use foldspar_core::op::{Map, Op};

use super::Typing;
use crate::dispatch::{dispatch, update};
use crate::tensor::Arg;
use crate::{Operand, Result, Scalar, Shape, Tensor, cuda};

options! {
    /// The options of [`Tensor::copy_with_`].
    pub struct CopyOptions {
        /// Lets a copy between a CUDA device and pinned memory return before it has ended. Later uses wait for it.
        non_blocking: bool = false,
    }
}

impl Tensor {
    /// Overwrites this tensor with `source`, broadcast to its shape and cast to its type. It may be on another device.
    pub fn copy_(&mut self, source: impl Operand) -> Result<()> {
        self.copy_with_(source, CopyOptions::new())
    }

    /// [`Tensor::copy_`], with options.
    pub fn copy_with_(&mut self, source: impl Operand, options: CopyOptions) -> Result<()> {
        match source.arg()? {
            Arg::Tensor(far) if far.device() != self.device() => super::named("copy_", || {
                if cuda::copy::overwrite(self, far, options.non_blocking)? {
                    return Ok(());
                }
                self.overwrite("copy_", &far.to(&*self)?)
            }),
            _ => self.overwrite("copy_", &source),
        }
    }

    /// Sets every element to `value`.
    pub fn fill_(&mut self, value: impl Into<Scalar>) -> Result<()> {
        self.overwrite("fill_", &self.filler("fill_", &value.into())?)
    }

    /// Sets every element to 0.
    pub fn zero_(&mut self) -> Result<()> {
        self.overwrite("zero_", &0)
    }

    pub(crate) fn overwrite(&mut self, name: &'static str, source: &dyn Operand) -> Result<()> {
        self.map_(name, Typing::Exactly(self.dtype()), formula!(|_, source| source), &[source])
    }

    /// `values` as a tensor. A number takes this tensor's type and device.
    pub(crate) fn source(&self, name: &str, values: &dyn Operand) -> Result<Tensor> {
        match values.arg()? {
            Arg::Tensor(tensor) => Ok(tensor.clone()),
            Arg::Scalar(number) => super::named(name, || Tensor::full_with([], number, self)),
        }
    }
}

/// A primitive that updates a base, with its other inputs. It serves a method and its form in place.
pub(crate) struct Write {
    name: &'static str,
    /// The shape in which the primitive sees the base.
    shape: Shape,
    op: Op,
    others: Vec<Tensor>,
}

impl Write {
    pub fn new(name: &'static str, shape: &Shape, op: Op, others: impl Into<Vec<Tensor>>) -> Write {
        Write { name, shape: shape.clone(), op, others: others.into() }
    }

    /// Puts `value` wherever `mask` is true.
    pub fn masked(name: &'static str, base: &Tensor, mask: &Tensor, value: Tensor) -> Write {
        let (program, dtype) = (super::choose::fill(), base.dtype());
        let map = Map { program, compute: dtype, output: dtype, scalars: Default::default() };
        Write::new(name, base.shape(), Op::Map(map), [mask.clone(), value])
    }

    /// What `base` would become.
    pub fn result(self, base: &Tensor) -> Result<Tensor> {
        let seen = base.reshaped(self.name, self.shape)?;
        let inputs: Vec<&Tensor> = [&seen].into_iter().chain(&self.others).collect();
        dispatch(self.name, self.op, &inputs)?.reshaped(self.name, base.shape().clone())
    }

    /// Changes `base`, or leaves it as it was if that fails.
    pub fn apply_to(self, base: &mut Tensor) -> Result<()> {
        let (name, shape, others) = (self.name, base.shape().clone(), self.others.iter().collect::<Vec<_>>());
        if self.shape == shape {
            return update(name, self.op, &mut [base], &others);
        }
        if base.requires_grad() || base.data.layout.reshape(&self.shape).is_none() {
            let written = self.result(base)?;
            return base.overwrite(name, &written);
        }
        // The view takes the place of `base`, and so is the memory's only user if `base` was.
        *base = base.reshaped(name, self.shape)?;
        let outcome = update(name, self.op, &mut [&mut *base], &others);
        *base = base.reshaped(name, shape)?;
        outcome
    }
}
