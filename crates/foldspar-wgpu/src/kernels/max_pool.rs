//! Max pooling.

use foldspar_core::op::{Slide, Windows};

use super::conv::{in_three_dimensions, triple};
use super::teams::Teams;
use super::totals::{self, Rule, Tie};
use crate::array::Array;
use crate::job::{Job, Outcome};
use crate::nest::Nest;
use crate::shader::source;

/// The most taps of one thread.
const LONGEST_SHARE: usize = 1 << 15;

pub fn run(job: &Job, windows: &[Windows], x: &Array, outputs: &[Array]) -> Outcome {
    let (x, outputs) = (in_three_dimensions(x), outputs.iter().map(in_three_dimensions).collect::<Vec<_>>());
    // An adaptive window is at most this wide, and takes its place from its share of the input.
    let as_slide = |windows: &Windows| match *windows {
        Windows::Sliding(slide) => (slide, 0),
        Windows::Adaptive { input, output } => {
            (Slide { output, kernel: input.div_ceil(output) + 1, ..Slide::identity(input) }, output)
        }
    };
    let mut slides = [(Slide::identity(1), 0); 3];
    slides[3 - windows.len()..]
        .iter_mut()
        .zip(windows)
        .for_each(|(slide, windows)| *slide = as_slide(windows));
    let (shares, slides) = (slides.map(|(_, shares)| shares), slides.map(|(slide, _)| slide));

    let images = [x.strides()[0], x.strides()[1], 0, 0, 0];
    let strides = [&images, outputs[0].strides(), &[0, 0, 1, 0, 0], &[0, 0, 0, 1, 0], &[0, 0, 0, 0, 1]];
    let cells = Nest::new(outputs[0].shape(), outputs[0].layout.order().into_iter(), &strides);
    let taps = slides.iter().map(|slide| slide.kernel.min(slide.input)).product();
    let teams = Teams::new(cells.count(), taps, x.strides()[4] == 1);
    let fits = |(slide, shares): (&Slide, usize)| {
        super::conv::fits(slide) && (shares + 1).saturating_mul(slide.input + 1) < 1 << 31
    };

    let mut launch =
        Rule::Search { largest: true, tie: Tie::FirstOrLastNan }.launch(job, source!("max_pool"), x.dtype);
    launch.check(
        teams.share() <= LONGEST_SHARE
            && slides.iter().zip(shares).all(fits)
            && x.shape()[2..].iter().product::<usize>() < 1 << 31,
    );
    launch.read("x", &x, 0).nest("cells", &cells).words("shares", &shares.map(|share| share as u32));
    totals::bind(&mut launch, ["out", "out_places"], &outputs, 0, true);
    launch
        .words("sizes", &triple(&slides, |slide| slide.input))
        .words("kernel", &triple(&slides, |slide| slide.kernel));
    launch
        .words("stride", &triple(&slides, |slide| slide.stride))
        .words("dilation", &triple(&slides, |slide| slide.dilation));
    launch
        .words("padding", &triple(&slides, |slide| slide.padding))
        .words("steps", &[2, 3, 4].map(|axis| x.strides()[axis] as u32));
    teams.run(&mut launch)
}
