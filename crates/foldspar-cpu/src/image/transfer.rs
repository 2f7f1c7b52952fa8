//! Copies pixels between an image and a stage.

// Index loops over constant bounds are what the compiler unrolls most surely, which keeps a square in registers.
#![allow(clippy::needless_range_loop)]

use foldspar_core::{DType, Element};

use crate::simd::{Isa, MAX_LANES, Simd, with_simd};

/// Below this many channels, pixels are packed tightly and moved an element at a time. From it on, a stage has room
/// for whole vectors.
pub(super) const FEW_CHANNELS: usize = 4;

/// Runs of pixels in one image, and the slot in the stage of each pixel.
#[derive(Clone, Copy)]
pub(super) struct Transfer<'a, T> {
    pub image: *mut T,
    pub pixel_stride: isize,
    pub channel_stride: isize,
    pub channels: usize,
    pub stage: *mut T,
    pub runs: &'a [(isize, usize)],
    pub slots: &'a [isize],
}

impl<'a, T: Element> Transfer<'a, T> {
    /// Copies to the stage if `is_load`, and otherwise from it.
    pub unsafe fn run(&self, isa: Isa, is_load: bool) {
        let has_vectors =
            self.channels >= FEW_CHANNELS && (self.channel_stride == 1 || self.pixel_stride == 1);
        // SAFETY: the caller vouches for the pixels and the slots, and `T` is `f32` where it is read as that.
        unsafe {
            if T::DTYPE == DType::F32 && has_vectors {
                return in_vectors(isa, &*std::ptr::from_ref(self).cast(), is_load);
            }
            let (stage, stride) = (self.stage, self.pixel_stride);
            for (first, slots) in self.each_run() {
                for channel in 0..self.channels {
                    let (first, stage) =
                        (first.offset(channel as isize * self.channel_stride), stage.add(channel));
                    for (pixel, &slot) in slots.iter().enumerate() {
                        let (pixel, slot) = (first.offset(pixel as isize * stride), stage.offset(slot));
                        if is_load { *slot = *pixel } else { *pixel = *slot }
                    }
                }
            }
        }
    }

    /// The first pixel and the slots of each run.
    #[inline(always)]
    fn each_run(self) -> impl Iterator<Item = (*mut T, &'a [isize])> {
        let mut rest = self.slots;
        self.runs.iter().map(move |&(offset, len)| {
            let slots;
            (slots, rest) = rest.split_at(len);
            (self.image.wrapping_offset(offset), slots)
        })
    }
}

unsafe fn in_vectors(isa: Isa, transfer: &Transfer<'_, f32>, is_load: bool) {
    // SAFETY: the caller vouches for the pixels and the slots.
    unsafe {
        match (transfer.channel_stride == 1, is_load) {
            (true, true) => with_simd!(isa, V => copy::<V, true>(*transfer)),
            (true, false) => with_simd!(isa, V => copy::<V, false>(*transfer)),
            (false, true) => with_simd!(isa, V => transpose::<V, true>(*transfer)),
            (false, false) => with_simd!(isa, V => transpose::<V, false>(*transfer)),
        }
    }
}

/// For an image whose channels are contiguous.
#[inline(always)]
unsafe fn copy<V: Simd, const LOAD: bool>(transfer: Transfer<'_, f32>) {
    let Transfer { stage, channels, pixel_stride, .. } = transfer;
    for (first, slots) in transfer.each_run() {
        for (pixel, &slot) in slots.iter().enumerate() {
            // SAFETY: the caller vouches for the pixel and the slot. The last vector overlaps the one before.
            unsafe {
                let (pixel, slot) = (first.offset(pixel as isize * pixel_stride), stage.offset(slot));
                let (from, to) = if LOAD { (pixel, slot) } else { (slot, pixel) };
                if channels < V::LANES {
                    V::load_partial(from, channels).store_partial(to, channels);
                    continue;
                }
                for vector in 0..channels.div_ceil(V::LANES) {
                    let at = (vector * V::LANES).min(channels - V::LANES);
                    V::load(from.add(at)).store(to.add(at));
                }
            }
        }
    }
}

/// For an image whose pixels are contiguous.
#[inline(always)]
unsafe fn transpose<V: Simd, const LOAD: bool>(transfer: Transfer<'_, f32>) {
    let stride = transfer.channel_stride;
    for vector in 0..transfer.channels.div_ceil(V::LANES) {
        let channel = vector * V::LANES;
        let channels = V::LANES.min(transfer.channels - channel);
        for (first, slots) in transfer.each_run() {
            // SAFETY: the caller vouches for the pixels and the slots. The last square overlaps the one before.
            unsafe {
                let (first, stage) = (first.offset(channel as isize * stride), transfer.stage.add(channel));
                if slots.len() < V::LANES {
                    square::<V, LOAD>(first, stride, channels, stage, slots);
                    continue;
                }
                for at in 0..slots.len().div_ceil(V::LANES) {
                    let at = (at * V::LANES).min(slots.len() - V::LANES);
                    let slots = slots.get_unchecked(at..at + V::LANES);
                    if channels == V::LANES {
                        square::<V, LOAD>(first.add(at), stride, V::LANES, stage, slots);
                    } else {
                        square::<V, LOAD>(first.add(at), stride, channels, stage, slots);
                    }
                }
            }
        }
    }
}

/// Moves at most a vector's length of channels and of pixels.
#[inline(always)]
unsafe fn square<V: Simd, const LOAD: bool>(
    first: *mut f32,
    stride: isize,
    channels: usize,
    stage: *mut f32,
    slots: &[isize],
) {
    let (mut rows, is_full) = ([V::zero(); MAX_LANES], slots.len() == V::LANES);
    // SAFETY: the caller vouches for the pixels, and each slot has room for a whole vector.
    unsafe {
        for row in 0..V::LANES {
            if LOAD && row < channels {
                let from = first.offset(row as isize * stride);
                rows[row] = if is_full { V::load(from) } else { V::load_partial(from, slots.len()) };
            } else if !LOAD && row < slots.len() {
                rows[row] = V::load(stage.offset(slots[row]));
            }
        }
        V::transpose(&mut rows);
        for row in 0..V::LANES {
            if LOAD && row < slots.len() {
                rows[row].store(stage.offset(slots[row]));
            } else if !LOAD && row < channels {
                let to = first.offset(row as isize * stride);
                if is_full { rows[row].store(to) } else { rows[row].store_partial(to, slots.len()) }
            }
        }
    }
}
