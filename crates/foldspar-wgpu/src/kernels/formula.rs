//! Elementwise work at the end of a kernel: all of a map's, or what follows a product.

use foldspar_core::op::{Binary, Map, Program, Step};
use foldspar_core::{DType, Kind, Scalar};
use smallvec::SmallVec;

use crate::array::Array;
use crate::job::{Failure, Outcome};
use crate::launch::{Access, Launch};
use crate::shader::{INPUTS, OUTPUTS, Part, SCALARS, Slot, Stage, source};

/// An operand of a program.
#[derive(Clone, Copy)]
pub enum Arg<'a> {
    /// The value so far.
    Previous,
    Array(&'a Array),
    Number(Scalar),
}

impl<'a> From<&'a Array> for Arg<'a> {
    fn from(array: &'a Array) -> Arg<'a> {
        Arg::Array(array)
    }
}

impl From<f64> for Arg<'_> {
    fn from(number: f64) -> Self {
        Arg::Number(number.into())
    }
}

/// The operands of `map` by slot, given the tensors among them.
pub fn args_of<'a>(map: &Map, tensors: impl Iterator<Item = Arg<'a>>) -> SmallVec<[Arg<'a>; 8]> {
    let mut args: SmallVec<[Arg<'a>; 8]> = tensors.collect();
    map.scalars.iter().for_each(|&(slot, number)| args.insert(slot.into(), Arg::Number(number)));
    args
}

/// Programs that run one after the other. With none, the value is stored as it is.
#[derive(Clone)]
pub struct Formula {
    pub dtype: DType,
    /// They broadcast to the outputs.
    pub inputs: SmallVec<[Array; 4]>,
    stages: SmallVec<[Stage; 2]>,
    scalars: SmallVec<[Scalar; 2]>,
}

impl Formula {
    /// A formula that computes in `dtype`.
    pub fn new(dtype: DType) -> Formula {
        let (inputs, stages, scalars) = Default::default();
        Formula { dtype, inputs, stages, scalars }
    }

    pub fn then(mut self, program: &'static Program, args: &[Arg<'_>]) -> Formula {
        let slot = |arg: &Arg<'_>| match *arg {
            Arg::Previous => Slot::Previous,
            Arg::Array(array) => {
                self.inputs.push(array.clone());
                Slot::Input(self.inputs.len() as u8 - 1)
            }
            Arg::Number(number) => {
                self.scalars.push(number);
                Slot::Scalar(self.scalars.len() as u8 - 1)
            }
        };
        let slots = args.iter().map(slot).collect();
        self.stages.push(Stage { program, slots });
        self
    }

    /// This formula with another view of each input.
    pub fn viewed(mut self, view: impl Fn(&Array) -> Array) -> Formula {
        self.inputs.iter_mut().for_each(|input| *input = view(input));
        self
    }

    fn uses(&self, ops: &[Binary]) -> bool {
        let mut steps = self.stages.iter().flat_map(|stage| stage.program.steps());
        steps.any(|step| matches!(step, Step::Binary(op, ..) if ops.contains(op)))
    }

    /// Declares `apply` of `formula.wgsl`. `access` gives the step of each input and then each output, by its
    /// position among them all, and whether it is wide.
    pub fn declare(
        &self,
        launch: &mut Launch<'_>,
        outputs: &[Array],
        is_quad: bool,
        access: impl Fn(usize, &Array) -> (isize, bool),
    ) -> Outcome {
        let is_half = matches!(self.dtype, DType::F16 | DType::BF16);
        let is_long = self.inputs.len().max(outputs.len()).max(self.scalars.len()) > INPUTS.len();
        if is_long || is_half && self.uses(&[Binary::NextAfter]) {
            return Err(Failure::Lacking);
        }
        if Kind::of(self.dtype) == Kind::Integer
            && self.uses(&[Binary::Div, Binary::FloorDiv, Binary::Remainder, Binary::Fmod])
        {
            launch.may_fault();
        }
        launch.add(Part::Source(source!("formula"))).flag("is_quad", is_quad);
        launch.constant("inputs", self.inputs.len()).constant("outputs", outputs.len());
        self.stages.iter().for_each(|stage| _ = launch.add(Part::Stage(stage.clone())));
        SCALARS.iter().zip(&self.scalars).for_each(|(name, &scalar)| _ = launch.value(name, scalar));
        for (at, (name, array)) in
            INPUTS.iter().zip(&self.inputs).chain(OUTPUTS.iter().zip(outputs)).enumerate()
        {
            let (step, is_wide) = access(at, array);
            launch.bind(
                name,
                array,
                Access { dtype: self.dtype, step, is_wide: is_quad && is_wide },
                at >= self.inputs.len(),
            );
        }
        Ok(())
    }
}
