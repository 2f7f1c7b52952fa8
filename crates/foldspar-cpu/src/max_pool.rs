//! Max pooling.

// Index loops over constant bounds are what the compiler unrolls most surely.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use foldspar_core::op::{Slide, Window, Windows};
use foldspar_core::{DType, Element, Kind, Layout, Result, View};

use crate::image::{Frame, Grid, Image, Side, Stage, axes};
use crate::scratch::Temporary;
use crate::simd::{Isa, Simd, math, with_simd, with_vector_type};
use crate::{map, pool};

/// The inputs that are worth a thread.
const GRAIN: usize = 1 << 15;

/// The windows along depth, height and width.
type Lists = [Vec<Window>; 3];

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn run(windows: &[Windows], input: View<'_>, outputs: &[View<'_>]) -> Result<()> {
    if outputs[0].shape().contains(&0) {
        return Ok(());
    }
    let missing = Windows::Sliding(Slide::identity(1));
    let [_, windows @ ..] = axes(missing, windows.iter().copied(), missing);
    let lists = windows.map(|windows| (0..windows.sizes()[1]).map(|at| windows.window(at)).collect());
    // Vectors pay if they are half full, and their lanes hold indices of 32 bits.
    let has_vectors =
        input.shape()[1] >= 4 && input.shape()[2..].iter().product::<usize>() <= i32::MAX as usize;
    // SAFETY: the caller vouches for the views.
    unsafe {
        match (input.dtype, Kind::of(input.dtype)) {
            (DType::F64, _) => plain(&lists, f64::NEG_INFINITY, input, outputs),
            (DType::F32, _) if has_vectors => in_vectors(&lists, input, outputs),
            (_, Kind::Float) => plain(&lists, f32::NEG_INFINITY, input, outputs),
            _ => plain(&lists, i64::MIN, input, outputs),
        }
    }
}

/// Lists the rows of the input that a row of windows covers: the offset of each, and the index of its first pixel.
/// Gives the index of the row that the windows start in.
fn rows(
    [planes, rows]: [Window; 2],
    sizes: [usize; 4],
    strides: [isize; 4],
    list: &mut Vec<(isize, usize)>,
) -> usize {
    let positions = |window: Window| (0..window.count).map(move |at| window.start + at * window.step);
    let index = |plane: usize, row: usize| (plane * sizes[2] + row) * sizes[3];
    list.clear();
    for plane in positions(planes) {
        let offset = |row: usize| plane as isize * strides[1] + row as isize * strides[2];
        list.extend(positions(rows).map(|row| (offset(row), index(plane, row))));
    }
    index(planes.start, rows.start)
}

/// One channel at a time, compared as `T`.
unsafe fn plain<T: Element + PartialOrd>(
    lists: &Lists,
    least: T,
    input: View<'_>,
    outputs: &[View<'_>],
) -> Result<()> {
    // SAFETY: the caller vouches for the views, and the copies have their shapes.
    unsafe {
        if input.dtype != T::DTYPE {
            let (copy, values) =
                (Temporary::copy_of(input, T::DTYPE)?, Temporary::new(outputs[0].shape().clone(), T::DTYPE)?);
            let wide: Vec<_> = [values.view()].into_iter().chain(outputs.get(1).copied()).collect();
            plain(lists, least, copy.view(), &wide)?;
            return map::copy(values.view(), outputs[0]);
        }
    }
    let (source, values) = (Image::<T>::new(input), Image::<T>::new(outputs[0]));
    let indices = outputs.get(1).map(|&indices| Image::<i64>::new(indices));
    pool::split(
        source.sizes[0] * source.channels,
        GRAIN / source.sizes[1..].iter().product::<usize>(),
        |images| {
            let mut lines = Vec::new();
            for (at, row) in
                images.flat_map(|at| (0..lists[0].len() * lists[1].len()).map(move |row| (at, row)))
            {
                let (image, channel) = (at / source.channels, at % source.channels);
                let (plane, row) = (row / lists[1].len(), row % lists[1].len());
                let first = rows([lists[0][plane], lists[1][row]], source.sizes, source.strides, &mut lines);
                let pixels = source.at([image, 0, 0, 0], channel);
                for (column, window) in lists[2].iter().enumerate() {
                    let mut best = (least, first + window.start);
                    // SAFETY: the windows lie within the input, and each task writes its own channels.
                    unsafe {
                        for &(offset, index) in &lines {
                            for x in (0..window.count).map(|tap| window.start + tap * window.step) {
                                let value = *pixels.offset(offset + x as isize * source.strides[3]);
                                let wins = value > best.0 || value.partial_cmp(&value).is_none();
                                best = if wins { (value, index + x) } else { best };
                            }
                        }
                        *values.at([image, plane, row, column], channel) = best.0;
                        indices.inspect(|indices| {
                            *indices.at([image, plane, row, column], channel) = best.1 as i64
                        });
                    }
                }
            }
        },
    );
    Ok(())
}

/// A few vectors of channels at a time, an image at a time.
unsafe fn in_vectors(lists: &Lists, input: View<'_>, outputs: &[View<'_>]) -> Result<()> {
    let (isa, [images, channels]) = (Isa::current(), [0, 1].map(|axis| input.shape()[axis]));
    let lanes = with_vector_type!(isa, V => V::LANES);
    let step = if channels.is_multiple_of(2 * lanes) { 2 * lanes } else { lanes };
    let frame = |view: View<'_>| {
        let image = Image::<f32>::new(view);
        let grid = Grid::new(image.sizes, image.sizes[1..].iter().product());
        (Frame::new(image, &[1; 4].map(Side::tiled), &grid, step, lanes), grid)
    };
    // Indices travel as the bits of floats, and are widened at the end.
    let narrow =
        outputs.get(1).map(|indices| Temporary::new(indices.shape().clone(), DType::I32)).transpose()?;
    let layout = &Layout { offset: 0, ..outputs[0].layout.clone() };
    let narrow = narrow.as_ref().map(|narrow| View { layout, ..narrow.view() });
    let ((source, source_grid), (target, target_grid)) = (frame(input), frame(outputs[0]));
    let (indices, sections) = (narrow.map(|narrow| frame(narrow).0), channels.div_ceil(step));
    // Images that are used where they lie go a row of the output at a time, in the order of memory.
    let lines = lists[0].len() * lists[1].len();
    let bands = if source.is_staged() || target.is_staged() { 1 } else { lines };
    pool::try_split(images * bands * sections, GRAIN * bands / (step * source_grid.positions()), |tasks| {
        let (mut sources, mut values) = (Stage::new(isa, &source)?, Stage::new(isa, &target)?);
        let mut indices = indices.as_ref().map(|frame| Stage::new(isa, frame)).transpose()?;
        let mut list = Vec::new();
        for (band, first) in tasks.map(|task| (task / sections, task % sections * step)) {
            let (image, band) =
                (band / bands, if bands == 1 { 0..lines } else { band % bands..band % bands + 1 });
            let (block, channels) = (target_grid.block(image), first..channels.min(first + step));
            // SAFETY: the caller vouches for the views, and each task writes its own part of one image.
            unsafe {
                let planes = Planes {
                    lists,
                    source: sources.load(source_grid.block(image), channels.clone()),
                    sizes: source_grid.sizes,
                    strides: source.strides,
                    values: values.address(block, first),
                    indices: indices.as_ref().map(|indices| indices.address(block, first)),
                    outs: &target.positions,
                };
                match (step == lanes, indices.is_some()) {
                    (true, _) => with_simd!(isa, V => planes.run::<V, 1, true>(band, &mut list)),
                    (false, true) => with_simd!(isa, V => planes.run::<V, 2, true>(band, &mut list)),
                    (false, false) => with_simd!(isa, V => planes.run::<V, 2, false>(band, &mut list)),
                }
                indices
                    .iter_mut()
                    .chain([&mut values])
                    .for_each(|stage| stage.store(block, channels.clone()));
            }
        }
        Ok(())
    })?;
    // SAFETY: both have the shape of the values.
    narrow.map_or(Ok(()), |narrow| unsafe { map::copy(narrow, outputs[1]) })
}

/// Some channels of one image, which lie side by side.
#[derive(Clone, Copy)]
struct Planes<'a> {
    lists: &'a Lists,
    source: *const f32,
    sizes: [usize; 4],
    strides: [isize; 4],
    values: *mut f32,
    indices: Option<*mut f32>,
    /// The offset of each pixel of the values, and of the indices.
    outs: &'a [isize],
}

impl Planes<'_> {
    #[inline(always)]
    unsafe fn run<V: Simd, const W: usize, const INDICES: bool>(
        self,
        band: Range<usize>,
        lines: &mut Vec<(isize, usize)>,
    ) {
        for row in band {
            let outs = &self.outs[row * self.lists[2].len()..];
            let outer = [self.lists[0][row / self.lists[1].len()], self.lists[1][row % self.lists[1].len()]];
            let first = rows(outer, self.sizes, self.strides, lines);
            for (&window, &out) in self.lists[2].iter().zip(outs) {
                // SAFETY: the caller vouches for `W` vectors of each pixel.
                unsafe {
                    let (best, places) = self.greatest::<V, W, INDICES>(lines, window, first);
                    for vector in 0..W {
                        best[vector].store(self.values.offset(out).add(vector * V::LANES));
                        if let Some(indices) = self.indices.filter(|_| INDICES) {
                            places[vector].store(indices.offset(out).add(vector * V::LANES));
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn greatest<V: Simd, const W: usize, const INDICES: bool>(
        &self,
        lines: &[(isize, usize)],
        window: Window,
        first: usize,
    ) -> ([V; W], [V; W]) {
        let mut best = [V::splat(f32::NEG_INFINITY); W];
        let mut places = [V::splat_bits((first + window.start) as u32); W];
        for &(offset, index) in lines {
            for tap in 0..window.count {
                let x = window.start + tap * window.step;
                let place = V::splat_bits((index + x) as u32);
                for vector in 0..W {
                    // SAFETY: the window lies within the image.
                    let value = unsafe {
                        V::load(
                            self.source.offset(offset + x as isize * self.strides[3]).add(vector * V::LANES),
                        )
                    };
                    if !INDICES {
                        best[vector] = math::maximum(value, best[vector]);
                        continue;
                    }
                    let wins = best[vector].lt(value) | value.is_nan();
                    best[vector] = V::select(wins, value, best[vector]);
                    places[vector] = V::select(wins, place, places[vector]);
                }
            }
        }
        (best, places)
    }
}
