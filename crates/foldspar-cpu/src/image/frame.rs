//! Where a kernel finds the pixels of a block.

use std::array::from_fn;

use super::{Axes, Grid, Image, sums};

/// The pixels along one dimension that position `p` touches: `p * step + shift`, for each shift.
#[derive(Clone)]
pub(crate) struct Side {
    pub step: usize,
    pub shifts: Vec<isize>,
}

impl Side {
    /// Each position has `count` pixels of its own.
    pub fn tiled(count: usize) -> Side {
        Side { step: count, shifts: (0..count as isize).collect() }
    }

    /// The least and the greatest shift.
    pub fn reach(&self) -> (isize, isize) {
        let shifts = self.shifts.iter().copied();
        (shifts.clone().min().unwrap_or(0), shifts.max().unwrap_or(0))
    }
}

/// The pixels along one dimension that a stage holds: from each of `starts`, `len` of them, `pitch` apart.
pub(super) struct Cut {
    pub starts: Vec<isize>,
    pub len: usize,
    pub pitch: usize,
    /// The same side, counted in the slots of the stage.
    slots: Side,
}

impl Cut {
    /// One unbroken run, unless a large stride or dilation would leave most of that unused.
    fn new(side: &Side, extent: usize) -> Cut {
        let (low, high) = side.reach();
        let len = (extent - 1) * side.step + (high - low) as usize + 1;
        if len <= 2 * extent * side.shifts.len() {
            let shifts = side.shifts.iter().map(|shift| shift - low).collect();
            return Cut { starts: vec![low], len, pitch: 1, slots: Side { step: side.step, shifts } };
        }
        let shifts = (0..side.shifts.len()).map(|run| (run * extent) as isize).collect();
        Cut { starts: side.shifts.clone(), len: extent, pitch: side.step, slots: Side { step: 1, shifts } }
    }

    pub fn slots(&self) -> usize {
        self.starts.len() * self.len
    }
}

/// The layout of any block of an image. Channel `c` of what position `p` touches with shift `s` is at
/// `positions[p] + shifts[s] + c` from the address that a [`Stage`](super::Stage) gives.
pub(crate) struct Frame<T> {
    pub positions: Vec<isize>,
    pub shifts: Vec<isize>,
    /// The distance between neighbouring pixels along each dimension.
    pub strides: Axes<isize>,
    pub(super) image: Image<T>,
    pub(super) steps: Axes<usize>,
    /// `None` if the image is used where it lies.
    pub(super) cuts: Option<Axes<Cut>>,
}

impl<T> Frame<T> {
    /// A frame for `channels` at a time, which the kernel reads or writes `lanes` at once.
    pub fn new(image: Image<T>, sides: &Axes<Side>, grid: &Grid, channels: usize, lanes: usize) -> Frame<T> {
        let is_within = |axis: usize| {
            let (low, high) = sides[axis].reach();
            low >= 0 && (grid.sizes[axis] - 1) * sides[axis].step + (high as usize) < image.sizes[axis]
        };
        let has_whole_vectors = channels.is_multiple_of(lanes) && image.channels.is_multiple_of(lanes);
        if image.channel_stride == 1 && has_whole_vectors && (0..4).all(is_within) {
            let (positions, shifts) = tables(sides.each_ref(), grid, image.strides);
            let steps = sides.each_ref().map(|side| side.step);
            return Frame { positions, shifts, strides: image.strides, image, steps, cuts: None };
        }
        Frame::staged(image, sides, grid, channels.next_multiple_of(lanes))
    }

    /// Whether blocks are copied.
    pub fn is_staged(&self) -> bool {
        self.cuts.is_some()
    }

    /// A frame that always copies, so that its pixels follow each other evenly. Pixels outside the image are zeros.
    pub fn staged(image: Image<T>, sides: &Axes<Side>, grid: &Grid, channels: usize) -> Frame<T> {
        let cuts: Axes<Cut> = from_fn(|axis| Cut::new(&sides[axis], grid.extents[axis]));
        let mut strides = [pixel_stride::<T>(channels) as isize; 4];
        for axis in (0..3).rev() {
            strides[axis] = strides[axis + 1] * cuts[axis + 1].slots() as isize;
        }
        let (positions, shifts) = tables(cuts.each_ref().map(|cut| &cut.slots), grid, strides);
        Frame {
            positions,
            shifts,
            strides,
            image,
            steps: sides.each_ref().map(|side| side.step),
            cuts: Some(cuts),
        }
    }
}

fn tables(sides: Axes<&Side>, grid: &Grid, strides: Axes<isize>) -> (Vec<isize>, Vec<isize>) {
    let positions = (0..4).map(|axis| {
        (0..grid.extents[axis]).map(move |position| (position * sides[axis].step) as isize * strides[axis])
    });
    let shifts = (0..4).map(|axis| sides[axis].shifts.iter().map(move |shift| shift * strides[axis]));
    (sums(positions), sums(shifts))
}

/// Room for `channels`. Wide pixels take an odd number of cache lines, so that they spread over the cache's sets.
pub(crate) fn pixel_stride<T>(channels: usize) -> usize {
    let line = 64 / size_of::<T>();
    match channels.div_ceil(line) {
        _ if channels < super::transfer::FEW_CHANNELS => channels,
        lines @ ..2 => lines * line,
        lines => (lines | 1) * line,
    }
}
