//! One thread's copy of a block.

use std::ops::Range;

use foldspar_core::{Element, Result};

use super::frame::Cut;
use super::transfer::Transfer;
use super::{Axes, Block, Frame};
use crate::scratch::Scratch;
use crate::simd::Isa;

/// Room for the blocks of a [`Frame`], one after another.
pub(crate) struct Stage<'a, T> {
    isa: Isa,
    frame: &'a Frame<T>,
    memory: Scratch<T>,
    /// The origin within an image that the lists below are for. Blocks of whole images all have the same.
    listed: Option<[usize; 3]>,
    /// The offset and the length of each evenly spaced run of the image's pixels.
    runs: Vec<(isize, usize)>,
    /// The place in the stage of each pixel of those runs.
    slots: Vec<isize>,
}

impl<'a, T: Element> Stage<'a, T> {
    pub fn new(isa: Isa, frame: &'a Frame<T>) -> Result<Stage<'a, T>> {
        let len = frame.cuts.as_ref().map_or(0, |cuts| cuts[0].slots() * frame.strides[0] as usize);
        let memory = Scratch::<T>::try_new(len)?;
        // SAFETY: the memory has that length. Kernels read whole vectors, so the lanes past the last channel need a value.
        unsafe { memory.first().write_bytes(0, len) };
        Ok(Stage { isa, frame, memory, listed: None, runs: Vec::new(), slots: Vec::new() })
    }

    /// The address that the frame's offsets count from, for `block` and the channels from `channel` on.
    pub fn address(&self, block: Block, channel: usize) -> *mut T {
        let Frame { image, steps, cuts, .. } = self.frame;
        if cuts.is_some() {
            return self.memory.first();
        }
        image.at(std::array::from_fn(|axis| block.origin[axis] * steps[axis]), channel)
    }

    /// Makes `channels` of `block` readable, and gives their [`Stage::address`].
    ///
    /// # Safety
    /// The frame's image exists and has those channels, which are no more than the frame is for.
    pub unsafe fn load(&mut self, block: Block, channels: Range<usize>) -> *const T {
        // SAFETY: the conditions are the same.
        unsafe { self.transfer(block, channels.clone(), true) };
        self.address(block, channels.start)
    }

    /// Makes what was written at [`Stage::address`] part of the image.
    ///
    /// # Safety
    /// As for [`Stage::load`], and nothing else uses that part of the image meanwhile.
    pub unsafe fn store(&mut self, block: Block, channels: Range<usize>) {
        // SAFETY: the conditions are the same.
        unsafe { self.transfer(block, channels, false) };
    }

    unsafe fn transfer(&mut self, block: Block, channels: Range<usize>, is_load: bool) {
        let Frame { image, strides, cuts: Some(cuts), .. } = self.frame else { return };
        let [first_image, origin @ ..] = block.origin;
        if self.listed != Some(origin) {
            self.list(cuts, block.origin, is_load && self.listed.is_some());
            self.listed = Some(origin);
        }
        for at in 0..cuts[0].len.min(image.sizes[0] - first_image) {
            let transfer = Transfer {
                image: image.at([first_image + at, 0, 0, 0], channels.start),
                pixel_stride: cuts[3].pitch as isize * image.strides[3],
                channel_stride: image.channel_stride,
                channels: channels.len(),
                stage: self.memory.first().wrapping_offset(at as isize * strides[0]),
                runs: &self.runs,
                slots: &self.slots,
            };
            // SAFETY: the lists hold only pixels that exist, and slots of the stage.
            unsafe { transfer.run(self.isa, is_load) };
        }
    }

    /// Lists the pixels of the block at `origin` that lie in the image. With `clear`, zeroes the slots of the others.
    fn list(&mut self, cuts: &Axes<Cut>, origin: Axes<usize>, clear: bool) {
        let Frame { image, strides, steps, .. } = self.frame;
        let starts = |axis: usize| {
            cuts[axis].starts.iter().map(move |start| start + (origin[axis] * steps[axis]) as isize)
        };
        // The offset in the image of each slot along an outer dimension, if it has one.
        let offsets = |axis: usize| {
            let Cut { len, pitch, .. } = cuts[axis];
            let pixels =
                starts(axis).flat_map(move |start| (0..len).map(move |at| start + (at * pitch) as isize));
            pixels.map(move |at| {
                (0..image.sizes[axis] as isize).contains(&at).then(|| at * image.strides[axis])
            })
        };
        self.runs.clear();
        self.slots.clear();
        let (Cut { len, pitch, .. }, mut slot) = (&cuts[3], 0);
        for line in offsets(1).flat_map(|plane| offsets(2).map(move |row| Some(plane? + row?))) {
            for start in starts(3) {
                let before = |edge: isize| ((edge - start).max(0) as usize).div_ceil(*pitch).min(*len);
                let inside = line.map_or(0..0, |_| before(0)..before(image.sizes[3] as isize));
                if let Some(line) = line.filter(|_| !inside.is_empty()) {
                    let first = line + (start + (inside.start * pitch) as isize) * image.strides[3];
                    self.push_run(first, inside.len(), *pitch as isize * image.strides[3]);
                    self.slots.extend(inside.clone().map(|at| (slot + at) as isize * strides[3]));
                }
                if clear {
                    self.clear(cuts[0].len, slot..slot + inside.start);
                    self.clear(cuts[0].len, slot + inside.end..slot + len);
                }
                slot += len;
            }
        }
    }

    fn push_run(&mut self, first: isize, len: usize, stride: isize) {
        match self.runs.last_mut() {
            Some((start, count)) if *start + *count as isize * stride == first => *count += len,
            _ => self.runs.push((first, len)),
        }
    }

    fn clear(&mut self, images: usize, slots: Range<usize>) {
        let [image_stride, .., stride] = self.frame.strides.map(|stride| stride as usize);
        for image in (0..images).filter(|_| !slots.is_empty()) {
            let first = self.memory.first().wrapping_add(image * image_stride + slots.start * stride);
            // SAFETY: the stage has these slots for each of its images.
            unsafe { first.write_bytes(0, slots.len() * stride) };
        }
    }
}
