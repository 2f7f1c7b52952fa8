//! Reductions and scans, of values or of extremes with their places. Long lines are taken in pieces, whose totals are
//! the input of another pass.

use foldspar_core::op::{Reduction, Running};
use foldspar_core::{Axes, DType, Layout, Scalar, Shape};

use super::map;
use super::teams::{Teams, is_along};
use crate::array::Array;
use crate::job::{Job, Outcome};
use crate::launch::{Access, Launch};
use crate::nest::Nest;
use crate::shader::{Number, Part, Source, source};

/// The elements that one thread scans.
const PIECE: usize = 64;

/// Which of equal extremes is found.
#[derive(Clone, Copy, PartialEq)]
pub enum Tie {
    First,
    Last,
    FirstOrLastNan,
}

/// How two totals are joined.
#[derive(Clone, Copy)]
pub enum Rule {
    /// By this library function, for which the number changes nothing.
    Combine(&'static str, f64),
    Search {
        largest: bool,
        tie: Tie,
    },
}

impl Rule {
    const SUM: Rule = Rule::Combine("op_add", 0.0);
    const PRODUCT: Rule = Rule::Combine("op_mul", 1.0);

    /// A launch of `kernel` that has `totals.wgsl`.
    pub fn launch<'a>(self, job: &'a Job, kernel: &'static Source, dtype: DType) -> Launch<'a> {
        let mut launch = Launch::new(job, kernel, dtype);
        let (identity, tie) = match self {
            Rule::Combine(function, identity) => {
                launch.add(Part::Combine(function));
                (identity, Tie::First)
            }
            Rule::Search { largest, tie } => {
                launch.flag("is_search", true).flag("is_largest", largest);
                (if largest { f64::NEG_INFINITY } else { f64::INFINITY }, tie)
            }
        };
        launch.add(Part::Source(source!("totals"))).value("identity", nearest(identity, dtype));
        launch.flag("last_wins", tie == Tie::Last).flag("last_nan_wins", tie == Tie::FirstOrLastNan);
        launch
    }
}

/// The value of `dtype` that is nearest to `number`.
fn nearest(number: f64, dtype: DType) -> Scalar {
    match dtype {
        DType::Bool => (number > 0.0).into(),
        DType::U8 => (number as u8).into(),
        DType::I8 => (number as i8).into(),
        DType::I16 => (number as i16).into(),
        DType::I32 => (number as i32).into(),
        _ => number.into(),
    }
}

/// Binds values, and the places that lie alike beside them if there are any.
pub fn bind(
    launch: &mut Launch<'_>,
    names: [&'static str; 2],
    arrays: &[Array],
    step: isize,
    is_written: bool,
) {
    if is_written {
        launch.write(names[0], &arrays[0], step)
    } else {
        launch.read(names[0], &arrays[0], step)
    };
    if let Some(places) = arrays.get(1) {
        launch.bind(names[1], places, Access { dtype: DType::I32, step, is_wide: false }, is_written);
    }
}

/// The totals of one operation. Its operands are values, and then their places if it searches.
struct Passes<'a> {
    job: &'a Job,
    rule: Rule,
    dtype: DType,
}

impl Passes<'_> {
    /// Room for `outputs` between passes, with this shape, and nested as `x` is.
    fn between(&self, shape: Shape, x: &Array, outputs: &[Array]) -> Outcome<Vec<Array>> {
        let like = x.with(Layout::ordered(shape, x.layout.order().into_iter()));
        let dtypes = [Number::of(self.dtype)?.dtype(), DType::I64];
        dtypes[..outputs.len()].iter().map(|&dtype| self.job.temporary_like(&like, dtype)).collect()
    }

    fn reduce(&self, axes: Axes, inputs: &[Array], outputs: &[Array], divisor: Option<usize>) -> Outcome {
        let (x, order) = (&inputs[0], inputs[0].layout.order());
        let reduced =
            Nest::new(x.shape(), order.iter().copied().filter(|&axis| axes.contains(axis)), &[x.strides()]);
        let teams =
            Teams::new(outputs[0].numel(), reduced.count(), is_along(&x.layout, |axis| axes.contains(axis)))
                .in_pieces();
        let innermost = order.iter().copied().rfind(|&axis| axes.contains(axis) && x.shape()[axis] > 1);
        let pieces = innermost
            .filter(|_| teams.pieces > 1)
            .map(|axis| (axis, outputs[0].shape().with(axis, teams.pieces)));
        let between = pieces.clone().map(|(_, shape)| self.between(shape, x, outputs)).transpose()?;
        let results = between.as_deref().unwrap_or(outputs);
        let kept = Nest::new(
            x.shape(),
            order.iter().copied().filter(|&axis| !axes.contains(axis)),
            &[x.strides(), results[0].strides()],
        );
        let mut launch = self.rule.launch(self.job, source!("reduce"), self.dtype);
        bind(&mut launch, ["x", "x_places"], inputs, 0, false);
        bind(
            &mut launch,
            ["out", "out_places"],
            results,
            pieces.map_or(0, |(axis, _)| results[0].strides()[axis]),
            true,
        );
        if let (Some(divisor), None) = (divisor, &between) {
            launch.flag("is_mean", true).value("divisor", divisor.into());
        }
        teams.run(launch.nest("kept", &kept).nest("reduced", &reduced))?;
        between.map_or(Ok(()), |between| self.reduce(axes, &between, outputs, divisor))
    }

    fn scan(&self, axis: usize, inputs: &[Array], outputs: &[Array]) -> Outcome {
        let (x, pieces) = (&inputs[0], inputs[0].shape()[axis].div_ceil(PIECE));
        if pieces == 1 {
            return self.scan_pieces(axis, inputs, None, outputs);
        }
        let totals = self.between(x.shape().with(axis, pieces), x, outputs)?;
        self.scan_pieces(axis, inputs, None, &totals)?;
        self.scan(axis, &totals, &totals)?;
        self.scan_pieces(axis, inputs, Some(&totals), outputs)
    }

    /// Gives the total of each piece if `outputs` are shorter than `inputs`, and otherwise every running total.
    fn scan_pieces(
        &self,
        axis: usize,
        inputs: &[Array],
        before: Option<&[Array]>,
        outputs: &[Array],
    ) -> Outcome {
        let (x, length) = (&inputs[0], inputs[0].shape()[axis]);
        let mut launch = self.rule.launch(self.job, source!("scan"), self.dtype);
        bind(&mut launch, ["x", "x_places"], inputs, x.strides()[axis], false);
        bind(&mut launch, ["out", "out_places"], outputs, outputs[0].strides()[axis], true);
        if let Some(before) = before {
            bind(&mut launch, ["before", "before_places"], before, before[0].strides()[axis], false);
        }
        let strides = [x.strides(), outputs[0].strides(), before.unwrap_or(outputs)[0].strides()];
        let lines =
            Nest::new(x.shape(), x.layout.order().into_iter().filter(|&other| other != axis), &strides);
        launch.flag("is_summary", outputs[0].shape()[axis] < length).nest("lines", &lines);
        launch.count("length", length).count("piece_length", PIECE).count("pieces", length.div_ceil(PIECE));
        launch.check(x.numel() < 1 << 31).run_threads(lines.count() * length.div_ceil(PIECE))
    }
}

/// Combines `x` along `axes`, in the type of `output`.
pub fn reduce(job: &Job, reduction: Reduction, axes: Axes, x: &Array, output: &Array) -> Outcome {
    let (rule, of_nothing) = match reduction {
        Reduction::Sum => (Rule::SUM, 0.0),
        Reduction::Mean => (Rule::SUM, f64::NAN),
        Reduction::Prod => (Rule::PRODUCT, 1.0),
        Reduction::Max => (Rule::Combine("op_max", f64::NEG_INFINITY), f64::NAN),
        Reduction::Min => (Rule::Combine("op_min", f64::INFINITY), f64::NAN),
    };
    if x.numel() == 0 {
        return map::fill(job, of_nothing, output);
    }
    let divisor = (reduction == Reduction::Mean).then(|| x.numel() / output.numel());
    Passes { job, rule, dtype: output.dtype }.reduce(
        axes,
        std::slice::from_ref(x),
        std::slice::from_ref(output),
        divisor,
    )
}

/// [`reduce`] into new memory of `dtype`.
pub fn reduced(job: &Job, reduction: Reduction, axes: Axes, x: &Array, dtype: DType) -> Outcome<Array> {
    let output =
        job.temporary(axes.iter().fold(x.shape().clone(), |shape, axis| shape.with(axis, 1)), dtype)?;
    reduce(job, reduction, axes, x, &output).map(|()| output)
}

pub fn extreme(job: &Job, largest: bool, axis: usize, x: &Array, outputs: &[Array]) -> Outcome {
    let passes = Passes { job, rule: Rule::Search { largest, tie: Tie::First }, dtype: x.dtype };
    passes.reduce(Axes::NONE.with(axis), std::slice::from_ref(x), outputs, None)
}

pub fn scan(job: &Job, running: Running, axis: usize, x: &Array, output: &Array) -> Outcome {
    let rule = match running {
        Running::Sum => Rule::SUM,
        Running::Prod => Rule::PRODUCT,
        Running::LogSumExp => Rule::Combine("log_add_exp", f64::NEG_INFINITY),
    };
    Passes { job, rule, dtype: output.dtype }.scan(
        axis,
        std::slice::from_ref(x),
        std::slice::from_ref(output),
    )
}

pub fn running_extreme(job: &Job, largest: bool, axis: usize, x: &Array, outputs: &[Array]) -> Outcome {
    let passes = Passes { job, rule: Rule::Search { largest, tie: Tie::Last }, dtype: x.dtype };
    passes.scan(axis, std::slice::from_ref(x), outputs)
}
