//! One message between local processes: a header, and a payload that follows it or lies in shared memory.

use std::fs::File;
use std::slice;
use std::sync::Arc;

use foldspar_core::Layout;

use super::ring::{CAPACITY, Rings};
use crate::comm::label::{self, Label};
use crate::comm::shared::{Received, Region, file_of, shared_copy};
use crate::cuda::{self, gpu_of, lending};
use crate::{Device, Error, MAX_RANK, Result, Tensor};

/// Up to this size, two copies through the ring are quicker than mapping new memory.
const MAX_INLINE: usize = CAPACITY / 4;
/// A header has its own length, a label, two words for the tensor's GPU or zeros, the place of the payload, and unless
/// that is inline, the size of the memory, the offset and the strides.
const MAX_WORDS: usize = 1 + Label::MAX_WORDS + 5 + MAX_RANK;

/// The places of a payload: after the header, in memory that the sender gives away, and in memory that both keep.
const INLINE: u64 = 0;
const GIVEN: u64 = 1;
const GIVEN_ON_GPU: u64 = 2;
const SHARED: u64 = 3;

pub(super) struct Frame {
    header: Vec<u64>,
    inline: Option<Tensor>,
    /// It goes through the socket, before the header goes through the ring.
    pub file: Option<Arc<File>>,
}

impl Frame {
    pub fn new(tag: u64, tensor: &Tensor) -> Result<Frame> {
        let gpu = gpu_of(tensor.device())?.map(|gpu| gpu.properties());
        let (uuid, mut header) = (gpu.map_or(0, |gpu| gpu.uuid), Vec::with_capacity(16));
        header.push(0);
        Label::write(tag, tensor, &mut header);
        header.extend([uuid as u64, (uuid >> 64) as u64]);
        let mut frame = Frame { header, inline: None, file: None };
        if tensor.is_shared() && !tensor.is_conj() {
            frame.refer_to(SHARED, tensor)?;
        } else if tensor.raw().bytes() <= MAX_INLINE {
            frame.header.push(INLINE);
            frame.inline = Some(label::payload(tensor)?);
        } else if gpu.is_some_and(|gpu| gpu.can_share) && !tensor.is_conj() {
            frame.refer_to(GIVEN_ON_GPU, &shared_copy(tensor)?)?;
        } else {
            let values = label::payload(tensor)?;
            let (bytes, layout) = (bytes_of(&values), Layout::contiguous(values.shape().clone()));
            frame.attach(GIVEN, Arc::new(file_of(bytes)?), bytes.len(), &layout);
        }
        frame.header[0] = frame.header.len() as u64;
        Ok(frame)
    }

    /// Makes the payload `values`, which are in shared memory.
    fn refer_to(&mut self, place: u64, values: &Tensor) -> Result<()> {
        lending::settle(values)?;
        let (region, layout) = Region::of(values).expect("the values are in shared memory");
        self.attach(place, region.file.clone(), region.memory.size(), &layout);
        Ok(())
    }

    fn attach(&mut self, place: u64, file: Arc<File>, size: usize, layout: &Layout) {
        self.header.extend([place, size as u64, layout.offset as u64]);
        self.header.extend(layout.strides.iter().map(|&stride| stride as u64));
        self.file = Some(file);
    }

    /// Makes a frame that has to wait independent of later writes.
    pub fn freeze(&mut self) -> Result<()> {
        self.inline = self.inline.take().map(crate::bindings::owned).transpose()?;
        Ok(())
    }

    /// What goes through the ring.
    pub fn parts(&self) -> [&[u8]; 2] {
        // SAFETY: words are bytes too.
        let header =
            unsafe { slice::from_raw_parts(self.header.as_ptr().cast(), size_of_val(&self.header[..])) };
        [header, self.inline.as_ref().map_or(&[], bytes_of)]
    }
}

fn bytes_of(payload: &Tensor) -> &[u8] {
    assert!(payload.is_contiguous() && payload.device().is_cpu());
    // SAFETY: such a tensor has these bytes, and its address is not null.
    unsafe { slice::from_raw_parts(payload.raw().first(), payload.raw().bytes()) }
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
    let (&[low, high, place], words) = words.split_first_chunk()?;
    let device = device_of(u128::from(high) << 64 | u128::from(low));
    let values = if place == INLINE {
        pop_payload(rings, &label)?
    } else {
        let (&[size, offset], strides) = words.split_first_chunk()?;
        let strides = strides.iter().map(|&stride| stride as isize).collect();
        let layout = Layout { shape: label.shape, strides, offset: offset as usize };
        let file =
            next_file().ok_or_else(|| Error::io("", "the process has too many open files to take a message"));
        let source = if place == GIVEN { Ok(Device::Cpu) } else { device.clone() };
        file.and_then(|file| {
            let received = Received { file, device: source?, size: size as usize, is_ours: place != SHARED };
            received.into_tensor(layout, label.dtype)
        })
    };
    // A payload that came through the host stays there if its GPU is hidden from this process.
    let device = device.unwrap_or_default();
    Some((label.tag, values.and_then(|values| if device.is_cpu() { Ok(values) } else { values.to(device) })))
}

/// For the fuzzer: what a member makes of `bytes` from a peer, which attaches a page of zeros wherever a file belongs.
pub fn read_frames(bytes: &[u8]) -> Vec<Result<Tensor>> {
    let (mut sender, file) = Rings::create().expect("there is shared memory");
    let mut receiver = Rings::open(&file).expect("there is shared memory");
    sender.push([&bytes[..bytes.len().min(CAPACITY)], &[]]);
    std::iter::from_fn(|| Some(read(&mut receiver, || file_of(&[0; 4096]).ok())?.1)).collect()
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
