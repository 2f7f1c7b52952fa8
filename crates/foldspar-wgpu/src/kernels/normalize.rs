//! Normalisations and their gradients. Rows have a kernel, and the rest are made of reductions and maps.

use foldspar_core::DType::F32;
use foldspar_core::op::{Norm, Program, Reduction};
use foldspar_core::{Axes, Shape, formula};

use super::formula::Arg;
use super::map;
use super::softmax::LONGEST_SHARE;
use super::teams::{Teams, is_along};
use super::totals::{reduce, reduced};
use crate::array::Array;
use crate::job::{Job, Outcome};
use crate::launch::Launch;
use crate::nest::Nest;
use crate::shader::source;

/// The operands of a normalisation, in a shape in which they broadcast together.
struct Frame<'a> {
    job: &'a Job,
    shape: Shape,
    /// The dimensions along which elements share a mean, and those along which they share a weight.
    within_statistic: Axes,
    within_channel: Axes,
}

impl<'a> Frame<'a> {
    fn new(job: &'a Job, norm: Norm, x: &Shape) -> Frame<'a> {
        let (shape, statistic, channel): (Shape, &[usize], &[usize]) = match norm {
            Norm::Layer | Norm::Rms => (x.clone(), &[1], &[0]),
            Norm::Group(groups) => ([x[0], groups, x[1] / groups, x[2]].into(), &[2, 3], &[0, 3]),
            Norm::Batch => (x.clone(), &[0, 2], &[0, 2]),
        };
        let [within_statistic, within_channel] =
            [statistic, channel].map(|axes| axes.iter().copied().collect());
        Frame { job, shape, within_statistic, within_channel }
    }

    fn elements(&self, array: &Array) -> Array {
        if array.rank() == self.shape.len() { array.clone() } else { array.unflatten(1, &self.shape[1..3]) }
    }

    /// A vector with an element for each set that `axes` span.
    fn vector(&self, vector: &Array, axes: Axes) -> Array {
        vector.unflatten(0, &axes.iter().fold(self.shape.clone(), |shape, axis| shape.with(axis, 1)))
    }

    /// The results of `program`, in new memory that lies as `like` does.
    fn map<const N: usize>(
        &self,
        program: &'static Program,
        args: &[Arg<'_>],
        like: &Array,
    ) -> Outcome<[Array; N]> {
        let outputs = (0..N).map(|_| self.job.temporary_like(like, F32)).collect::<Outcome<Vec<_>>>()?;
        map::apply(self.job, F32, program, args, &outputs)?;
        Ok(std::array::from_fn(|at| outputs[at].clone()))
    }

    fn mean(&self, x: &Array) -> Outcome<Array> {
        reduced(self.job, Reduction::Mean, self.within_statistic, x, F32)
    }
}

pub fn forward(job: &Job, norm: Norm, eps: f64, inputs: &[Array], outputs: &[Array]) -> Outcome {
    let (x, is_centred) = (&inputs[0], norm != Norm::Rms);
    let teams = Teams::new(x.shape()[0], x.shape()[1], is_along(&x.layout, |axis| axis == 1));
    if x.rank() == 3 || teams.share() > LONGEST_SHARE {
        return by_reductions(&Frame::new(job, norm, x.shape()), is_centred, eps, inputs, outputs);
    }
    let rows = Nest::new(x.shape(), 0..1, &[x.strides(), outputs[0].strides()]);
    let mut launch = Launch::new(job, source!("normalize"), F32);
    launch.flag("is_centred", is_centred).value("eps", eps.into()).nest("rows", &rows);
    launch.read("x", x, x.strides()[1]).write("out", &outputs[0], outputs[0].strides()[1]);
    launch.read("weight", &inputs[1], inputs[1].strides()[0]).read(
        "bias",
        &inputs[2],
        inputs[2].strides()[0],
    );
    teams.run(launch.write("means", &outputs[1], 1).write("variances", &outputs[2], 1))
}

fn by_reductions(
    frame: &Frame<'_>,
    is_centred: bool,
    eps: f64,
    inputs: &[Array],
    outputs: &[Array],
) -> Outcome {
    let (job, x) = (frame.job, &frame.elements(&inputs[0]));
    let [weight, bias] = [1, 2].map(|at| frame.vector(&inputs[at], frame.within_channel));
    let moments = [1, 2].map(|at| frame.vector(&outputs[at], frame.within_statistic));
    let [mean, variance] = &moments;
    if is_centred {
        // The distances from a first mean are small, so their own mean mends its rounding.
        let rough = &frame.mean(x)?;
        let [apart, squares] = frame.map(
            formula!(|x, mean| => [x - mean, (x - mean) * (x - mean)]),
            &[x.into(), rough.into()],
            x,
        )?;
        let (error, spread) = (&frame.mean(&apart)?, &frame.mean(&squares)?);
        let mended = formula!(|mean, error, spread| => [error.is_nan().select(mean, mean + error), (spread - error * error).relu()]);
        map::apply(job, F32, mended, &[rough.into(), error.into(), spread.into()], &moments)?;
    } else {
        let [squares] = frame.map(formula!(|x| x * x), &[x.into()], x)?;
        reduce(job, Reduction::Mean, frame.within_statistic, &squares, variance)?;
        map::fill(job, 0, mean)?;
    }
    let program =
        formula!(|x, mean, variance, weight, bias, eps| (x - mean) / (variance + eps).sqrt() * weight + bias);
    let args = [x.into(), mean.into(), variance.into(), (&weight).into(), (&bias).into(), eps.into()];
    map::apply(job, F32, program, &args, &[frame.elements(&outputs[0])])
}

pub fn backward(job: &Job, norm: Norm, eps: f64, inputs: &[Array], outputs: &[Array]) -> Outcome {
    let frame = Frame::new(job, norm, inputs[0].shape());
    let [x, grad, dx] = &[&inputs[0], &inputs[1], &outputs[0]].map(|array| frame.elements(array));
    let [weight, dweight, dbias] =
        &[&inputs[2], &outputs[1], &outputs[2]].map(|array| frame.vector(array, frame.within_channel));
    let [mean, variance] = &[3, 4].map(|at| frame.vector(&inputs[at], frame.within_statistic));
    let [scale] = &frame.map(
        formula!(|variance, eps| 1.0 / (variance + eps).sqrt()),
        &[variance.into(), eps.into()],
        variance,
    )?;
    let args = [x, grad, weight, mean, scale].map(Arg::Array);
    let terms = formula!(|x, grad, weight, mean, scale| => {
        let along = grad * ((x - mean) * scale);
        [along, along * weight, grad * weight]
    });
    let [along, weighted_along, weighted] = frame.map(terms, &args, dx)?;
    reduce(job, Reduction::Sum, frame.within_channel, &along, dweight)?;
    reduce(job, Reduction::Sum, frame.within_channel, grad, dbias)?;
    let (slope, level) =
        (frame.mean(&weighted_along)?, (norm != Norm::Rms).then(|| frame.mean(&weighted)).transpose()?);
    let program = formula!(|x, grad, weight, mean, scale, slope, level| {
        (grad * weight - level - (x - mean) * scale * slope) * scale
    });
    let args = [&args[..], &[(&slope).into(), level.as_ref().map_or(0.0.into(), Arg::Array)]].concat();
    map::apply(job, F32, program, &args, std::slice::from_ref(dx))
}
