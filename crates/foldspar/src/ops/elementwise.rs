//! Calls a formula on operands, with PyTorch's type promotion. Its gradient is derived from it.

use foldspar_core::op::{Map, Op, Program};
use foldspar_core::{Kind, formula};
use smallvec::SmallVec;

use crate::defaults::{default_dtype, default_float};
use crate::dispatch::{dispatch, dispatch_map, update};
use crate::tensor::Arg;
use crate::{DType, Error, Operand, Result, Tensor};

/// How the types of a formula follow from the promoted type of its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Typing {
    /// It computes in that type and gives it.
    Same,
    /// As `Same`, but integers become f32.
    Float,
    /// It computes in that type and gives bool.
    Bool,
    /// It takes its operands as truth values.
    Logic,
    /// As `Same`, but a complex result is cut to its real part.
    Real,
    /// It computes in this type and gives it.
    Exactly(DType),
}

impl Typing {
    /// The type to compute in and the type of the result.
    #[inline(always)]
    fn types(self, promoted: DType) -> (DType, DType) {
        match self {
            Typing::Float if Kind::of(promoted) < Kind::Float => (default_float(), default_float()),
            Typing::Same | Typing::Float => (promoted, promoted),
            Typing::Bool => (promoted, DType::Bool),
            Typing::Logic => (DType::Bool, DType::Bool),
            Typing::Real => (promoted, promoted.to_real()),
            Typing::Exactly(dtype) => (dtype, dtype),
        }
    }
}

/// The formula of copies, casts and fills.
pub(crate) fn identity() -> &'static Program {
    formula!(|x| x)
}

/// `torch.result_type`: tensors with dimensions outrank 0-dim ones, which outrank numbers, unless the lower rank
/// has the wider family.
#[inline]
pub(crate) fn result_type(args: &[Arg<'_>]) -> DType {
    let mut ranks = [None::<DType>; 3];
    for arg in args {
        let (rank, dtype) = match arg {
            Arg::Tensor(tensor) => (usize::from(tensor.dim() == 0), tensor.dtype()),
            Arg::Scalar(number) => (2, default_dtype(number.kind())),
        };
        ranks[rank] = Some(ranks[rank].map_or(dtype, |seen| seen.promote(dtype)));
    }
    let combine = |lower: DType, higher: DType| match (Kind::of(higher), Kind::of(lower)) {
        (Kind::Float, Kind::Complex) => higher.promote(DType::C64),
        (kept, wider) if wider > kept => lower,
        _ => higher,
    };
    ranks.into_iter().rev().flatten().reduce(combine).unwrap_or(DType::F32)
}

/// The call of `program` on `args`, and the tensors among them.
#[inline]
fn call<'a>(typing: Typing, program: &'static Program, args: &[Arg<'a>]) -> (Map, SmallVec<[&'a Tensor; 4]>) {
    let (compute, output) = typing.types(result_type(args));
    let (mut tensors, mut scalars) = (SmallVec::new(), SmallVec::new());
    for (slot, arg) in args.iter().enumerate() {
        match *arg {
            Arg::Tensor(tensor) => tensors.push(tensor),
            // Half arithmetic sees the number in f32, but a comparison sees what the tensor's type would hold.
            Arg::Scalar(number) if typing == Typing::Bool => {
                scalars.push((slot as u8, number.rounded_to(compute)))
            }
            Arg::Scalar(number) => scalars.push((slot as u8, number)),
        }
    }
    (Map { program, compute, output, scalars }, tensors)
}

/// Runs `program` on `args`, which broadcast together.
pub(crate) fn elementwise(
    name: &'static str,
    typing: Typing,
    program: &'static Program,
    args: &[Arg<'_>],
) -> Result<Tensor> {
    let (map, tensors) = call(typing, program, args);
    if let Some(narrowed) = narrowed(name, typing, &map, &tensors)? {
        return dispatch(name, Op::Map(map), &narrowed.iter().collect::<Vec<_>>());
    }
    dispatch(name, Op::Map(map), &tensors)
}

/// `tensors` rounded to the half type that `map` computes in, if that changes any: a back end would widen them
/// straight to f32. Like a number, a 0-dim tensor is rounded for a comparison only.
#[inline]
fn narrowed(
    name: &'static str,
    typing: Typing,
    map: &Map,
    tensors: &[&Tensor],
) -> Result<Option<Vec<Tensor>>> {
    let is_wider = |x: &Tensor| {
        x.dtype() != map.compute && x.element_size() > 1 && (x.dim() > 0 || typing == Typing::Bool)
    };
    let is_half = matches!(map.compute, DType::F16 | DType::BF16) && !matches!(typing, Typing::Exactly(_));
    if !is_half || !tensors.iter().any(|x| is_wider(x)) {
        return Ok(None);
    }
    let narrow = |&x: &&Tensor| if is_wider(x) { x.cast(name, map.compute) } else { Ok(x.clone()) };
    tensors.iter().map(narrow).collect::<Result<_>>().map(Some)
}

#[inline]
fn args<'a>(first: &'a Tensor, others: &[&'a dyn Operand]) -> Result<SmallVec<[Arg<'a>; 4]>> {
    let mut args = SmallVec::new();
    args.push(Arg::Tensor(first));
    for &other in others {
        args.push(other.arg()?);
    }
    Ok(args)
}

/// The type of an operation on `first` and `others`.
pub(crate) fn promoted(first: &Tensor, others: &[&dyn Operand]) -> Result<DType> {
    Ok(result_type(&args(first, others)?))
}

impl Tensor {
    /// Runs `program` on this tensor and then `others`.
    pub(crate) fn map(
        &self,
        name: &'static str,
        typing: Typing,
        program: &'static Program,
        others: &[&dyn Operand],
    ) -> Result<Tensor> {
        // Tensors of one dtype need no promotion.
        let plain = || {
            let (compute, output) = typing.types(self.dtype());
            Map { program, compute, output, scalars: SmallVec::new() }
        };
        match others {
            [] => dispatch_map(name, plain(), [self]),
            [other] => match other.arg()? {
                Arg::Tensor(other) if other.dtype() == self.dtype() => {
                    dispatch_map(name, plain(), [self, other])
                }
                other => elementwise(name, typing, program, &[Arg::Tensor(self), other]),
            },
            _ => elementwise(name, typing, program, &args(self, others)?),
        }
    }

    /// [`Tensor::map`] into this tensor, which keeps its shape and type.
    pub(crate) fn map_(
        &mut self,
        name: &'static str,
        typing: Typing,
        program: &'static Program,
        others: &[&dyn Operand],
    ) -> Result<()> {
        let (map, _) = call(typing, program, &args(self, others)?);
        if Kind::of(map.output) > Kind::of(self.dtype()) {
            let (result, target) = (map.output, self.dtype());
            return Err(Error::dtype(
                name,
                format!("the result is {result}, which a target of {target} cannot hold"),
            ));
        }
        let tensors = others.iter().filter_map(|other| match other.arg() {
            Ok(Arg::Tensor(tensor)) => Some(tensor),
            _ => None,
        });
        let map = Map { output: self.dtype(), ..map };
        let tensors: SmallVec<[&Tensor; 4]> = tensors.collect();
        match narrowed(name, typing, &map, &tensors)? {
            Some(narrowed) => update(name, Op::Map(map), &mut [self], &narrowed.iter().collect::<Vec<_>>()),
            None => update(name, Op::Map(map), &mut [self], &tensors),
        }
    }
}
