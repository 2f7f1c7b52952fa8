//! One message between local processes: a header, and a payload that follows it or lies in shared memory.

use std::fs::File;
use std::slice;
use std::sync::Arc;

use foldspar_core::Layout;

use super::ring::{CAPACITY, Rings};
use crate::comm::label::{self, Label};
use crate::comm::shared::{Received, Region, shared_copy};
use crate::cuda::{self, gpu_of, lending};
use crate::{Device, Error, MAX_RANK, Result, Tensor};

/// Up to this size, two copies through the ring are quicker than mapping new memory.
const MAX_INLINE: usize = CAPACITY / 4;
/// A header has its own length, a label, the place of the payload, two words for its GPU or zeros, and unless it is
/// inline, the size of the memory, the offset and the strides.
const MAX_WORDS: usize = 1 + Label::MAX_WORDS + 5 + MAX_RANK;

/// The places of a payload: after the header, in memory that the sender gives away, and in memory that both keep.
const INLINE: u64 = 0;
const GIVEN: u64 = 1;
const SHARED: u64 = 2;

pub(super) struct Frame {
    header: Vec<u64>,
    inline: Option<Tensor>,
    /// It goes through the socket, before the header goes through the ring.
    pub file: Option<Arc<File>>,
}

impl Frame {
    pub fn new(tag: u64, tensor: &Tensor) -> Result<Frame> {
        let gpu = gpu_of(tensor.device())?.map(|gpu| gpu.properties());
        let can_share = gpu.is_none_or(|gpu| gpu.can_share && !tensor.is_conj());
        let (place, values) = if tensor.is_shared() && !tensor.is_conj() {
            (SHARED, tensor.clone())
        } else if tensor.raw().bytes() <= MAX_INLINE {
            (INLINE, label::payload(tensor)?)
        } else if can_share && gpu.is_some() {
            (GIVEN, shared_copy(tensor)?)
        } else {
            (GIVEN, shared_copy(&tensor.on_host("")?)?)
        };
        let (uuid, mut header) = (gpu.map_or(0, |gpu| gpu.uuid), Vec::with_capacity(16));
        header.push(0);
        Label::write(tag, tensor, &mut header);
        let place_word = place | u64::from(!values.device().is_cpu()) << 8;
        header.extend([place_word, uuid as u64, (uuid >> 64) as u64]);
        let mut frame = Frame { header, inline: None, file: None };
        if place == INLINE {
            frame.inline = Some(values);
        } else {
            lending::settle(&values)?;
            let (region, layout) = Region::of(&values).expect("the values are in shared memory");
            frame.header.extend([region.memory.size() as u64, layout.offset as u64]);
            frame.header.extend(layout.strides.iter().map(|&stride| stride as u64));
            frame.file = Some(region.file.clone());
        }
        frame.header[0] = frame.header.len() as u64;
        Ok(frame)
    }

    /// Makes a frame that has to wait independent of later writes.
    pub fn freeze(&mut self) -> Result<()> {
        self.inline = self.inline.take().map(Tensor::unaliased).transpose()?;
        Ok(())
    }

    /// What goes through the ring.
    pub fn parts(&self) -> [&[u8]; 2] {
        let payload = self.inline.as_ref().filter(|values| values.numel() > 0).map(Tensor::raw);
        // SAFETY: words are bytes too, and a payload is contiguous on the CPU.
        unsafe {
            [
                slice::from_raw_parts(self.header.as_ptr().cast(), size_of_val(&self.header[..])),
                payload.map_or(&[], |values| slice::from_raw_parts(values.first(), values.bytes())),
            ]
        }
    }
}

/// Takes the next frame from `rings`, and gives its tag and its tensor. `None` if it is no frame.
pub(super) fn read(
    rings: &mut Rings,
    next_file: impl FnOnce() -> Option<File>,
) -> Option<(u64, Result<Tensor>)> {
    let mut buffer = [0; MAX_WORDS];
    pop_words(rings, &mut buffer[..1])?;
    let count = usize::try_from(buffer[0]).ok()?;
    let mut words = pop_words(rings, buffer.get_mut(1..count)?)?;
    let label = Label::read(&mut words)?;
    let (&[place_word, low, high], words) = words.split_first_chunk()?;
    let (place, is_on_gpu) = (place_word & 0xff, place_word >> 8 != 0);
    let device = device_of(u128::from(high) << 64 | u128::from(low));
    let values = if place == INLINE {
        pop_payload(rings, &label)?
    } else {
        let (&[size, offset], strides) = words.split_first_chunk()?;
        let strides = strides.iter().map(|&stride| stride as isize).collect();
        let layout = Layout { shape: label.shape, strides, offset: offset as usize };
        let file =
            next_file().ok_or_else(|| Error::io("", "the process has too many open files to take a message"));
        let source = if is_on_gpu { device.clone() } else { Ok(Device::Cpu) };
        file.and_then(|file| {
            let received = Received { file, device: source?, size: size as usize, is_ours: place != SHARED };
            received.into_tensor(layout, label.dtype)
        })
    };
    // A payload that came through the host stays there if its GPU is hidden from this process.
    let device = device.unwrap_or_default();
    Some((label.tag, values.and_then(|values| if device.is_cpu() { Ok(values) } else { values.to(device) })))
}

fn pop_words<'a>(rings: &mut Rings, words: &'a mut [u64]) -> Option<&'a [u64]> {
    (size_of_val(words) <= rings.unread()).then(|| {
        // SAFETY: the words have that size, and any bytes are words.
        unsafe { rings.pop(Some(words.as_mut_ptr().cast()), size_of_val(words)) };
        &*words
    })
}

fn pop_payload(rings: &mut Rings, label: &Label) -> Option<Result<Tensor>> {
    (label.bytes() <= rings.unread()).then(|| {
        let values = label.blank();
        // SAFETY: the tensor is new, and has that size.
        unsafe { rings.pop(values.as_ref().ok().map(|values| values.raw().first()), label.bytes()) };
        values
    })
}

/// This process's name for the GPU with `uuid`, or the CPU for 0.
fn device_of(uuid: u128) -> Result<Device> {
    if uuid == 0 {
        return Ok(Device::Cpu);
    }
    let is_it = |&index: &usize| foldspar_cuda::properties(index).is_some_and(|gpu| gpu.uuid == uuid);
    (0..cuda::device_count()).find(is_it).map(Device::Cuda).ok_or_else(|| {
        let cure = "add that to CUDA_VISIBLE_DEVICES, or send the tensor from the CPU";
        Error::device("", format!("the message is on a GPU that this process cannot see; {cure}"))
    })
}
