//! What every message says of itself, as 64-bit words.

use foldspar_core::op::Spec;

use crate::{DType, Device, Error, MAX_RANK, Result, Shape, Tensor};

pub(super) struct Label {
    pub tag: u64,
    pub dtype: DType,
    pub shape: Shape,
}

impl Label {
    pub const MAX_WORDS: usize = 3 + MAX_RANK;

    pub fn write(tag: u64, tensor: &Tensor, words: &mut Vec<u64>) {
        let dtype = DType::ALL.iter().position(|&dtype| dtype == tensor.dtype()).expect("all are listed");
        words.extend([tag, dtype as u64, tensor.dim() as u64]);
        words.extend(tensor.shape().iter().map(|&size| size as u64));
    }

    /// Takes a label off the front of `words`.
    pub fn read(words: &mut &[u64]) -> Option<Label> {
        let (&[tag, dtype, rank], rest) = words.split_first_chunk()?;
        let (sizes, rest) = rest.split_at_checked(rank.try_into().ok()?)?;
        let shape: Shape = sizes.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<_>>()?;
        foldspar_core::Layout::check("", &shape).ok()?;
        *words = rest;
        Some(Label { tag, dtype: *DType::ALL.get(usize::try_from(dtype).ok()?)?, shape })
    }

    pub fn bytes(&self) -> usize {
        self.shape.numel() * self.dtype.element_size()
    }

    /// A row-major CPU tensor for the payload, with unspecified values.
    pub fn blank(&self) -> Result<Tensor> {
        Tensor::allocate("", Spec::contiguous(self.shape.clone(), self.dtype), Device::Cpu)
    }
}

/// The values of `tensor` as a payload: row-major, in memory that the CPU can read now.
pub(super) fn payload(tensor: &Tensor) -> Result<Tensor> {
    tensor.on_host("")?.resolve_conj()?.contiguous()
}

/// An error unless what came from `peer` has the shape and dtype of `target`.
pub(super) fn check_fit(peer: usize, (dtype, shape): (DType, &Shape), target: &Tensor) -> Result<()> {
    let text =
        || format!("rank {peer} sent {dtype} {shape}; the target is {} {}", target.dtype(), target.shape());
    match (dtype == target.dtype(), shape == target.shape()) {
        (true, true) => Ok(()),
        (_, false) => Err(Error::shape("", text())),
        (false, true) => Err(Error::dtype("", text())),
    }
}
