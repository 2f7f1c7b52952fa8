//! Seeded operands with awkward layouts.

use std::sync::Arc;

use foldspar_core::memory::{self, Memory, PlainAllocator};
use foldspar_core::op::Op;
use foldspar_core::{
    Access, Backend, DType, Device, Dims, Element, Layout, Result, Scalar, Shape, Storage, View, with_element,
};
use num_complex::Complex64;

use crate::Cpu;
use crate::simd::Isa;

pub(crate) fn is_full_run() -> bool {
    std::env::var_os("FOLDSPAR_TEST_FULL").is_some_and(|value| value == "1")
}

/// Under QEMU or valgrind, which are tens of times slower, only the best instruction set is tested, on fewer seeds.
pub(crate) fn is_emulated() -> bool {
    std::env::var_os("FOLDSPAR_TEST_EMULATED").is_some()
}

/// `sample` seeds, twenty times as many in a full run, or a tenth under an emulator.
pub(crate) fn seed_count(sample: u64) -> u64 {
    match (is_emulated(), is_full_run()) {
        (true, _) => sample.div_ceil(10),
        (_, true) => 20 * sample,
        _ => sample,
    }
}

/// Runs `test` with [`seed_count`] seeds per instruction set.
pub(crate) fn for_seeds(sample: u64, test: impl Fn(&mut Random, &str)) {
    Isa::for_each(|isa| {
        for seed in 0..seed_count(sample) {
            test(&mut Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)), &format!("seed {seed} on {isa:?}"));
        }
    });
}

/// Memory that is not from the cache, so that valgrind sees where it ends.
pub(crate) fn plain_memory(bytes: usize) -> Memory {
    let allocate = || Memory::allocate(Device::Cpu, bytes).unwrap();
    memory::with_allocator(Device::Cpu, Arc::new(PlainAllocator::new()), allocate)
}

pub(crate) struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A whole number from -3 to 3.
    pub fn small(&mut self) -> f64 {
        self.below(7) as f64 - 3.0
    }

    /// Any type that `fits`, and f32 most often.
    pub fn dtype(&mut self, fits: impl Fn(DType) -> bool) -> DType {
        loop {
            let dtype = if self.one_in(2) { DType::F32 } else { self.pick(DType::ALL) };
            if fits(dtype) {
                return dtype;
            }
        }
    }

    /// Sizes on both sides of vectors and tiles, now and then empty or enough for several threads.
    pub fn shape(&mut self, lowest_rank: usize) -> Shape {
        let rank = self.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5]).max(lowest_rank);
        let (fewest, most) = if rank > 0 && self.one_in(40) { (70_000, 200_000) } else { (0, 6000) };
        loop {
            let size = |_| {
                let bound = self.pick(&[1, 4, 9, 20, 40, 150, 3000, 200_000]);
                self.below(bound) + usize::from(!self.one_in(30))
            };
            let shape: Shape = (0..rank).map(size).collect();
            if shape.numel() >= fewest
                && shape.iter().fold(1usize, |n, &size| n.saturating_mul(size.max(1))) <= most
            {
                return shape;
            }
        }
    }

    /// A tensor of small whole numbers.
    pub fn tensor(&mut self, shape: &Shape, dtype: DType) -> Tensor {
        let tensor = self.unset(shape, dtype, true);
        tensor.set(|| {
            Scalar::Complex(Complex64::new(self.small(), if dtype.is_complex() { self.small() } else { 0.0 }))
        });
        tensor
    }

    /// Indices below `bound`.
    pub fn indices(&mut self, shape: &Shape, bound: usize) -> Tensor {
        let tensor = self.unset(shape, DType::I64, true);
        tensor.set(|| self.below(bound).into());
        tensor
    }

    /// A tensor that may be permuted, padded, stepped, reversed and, if it `may_repeat`, expanded.
    pub fn unset(&mut self, shape: &Shape, dtype: DType, may_repeat: bool) -> Tensor {
        let mut layout = Layout::contiguous(shape.clone());
        let (mut order, mut len): (Dims, usize) = ((0..shape.len()).collect(), 1);
        let is_plain = self.one_in(3);
        if !is_plain && self.one_in(2) {
            (1..order.len()).for_each(|at| order.swap(at, self.below(at + 1)));
        }
        for &axis in order.iter().rev() {
            let span = len * shape[axis].saturating_sub(1);
            let (factor, padding) = match if is_plain { usize::MAX } else { self.below(10) } {
                0 if may_repeat => (0, 0),
                1 => (-1, 0),
                2 => (2, 0),
                3..=5 => (1, self.below(9)),
                _ => (1isize, 0),
            };
            layout.strides[axis] = factor * len as isize;
            layout.offset += if factor < 0 { span } else { 0 };
            len += span * factor.unsigned_abs() + padding;
        }
        let start = self.below(3);
        layout.offset += start;
        Tensor::allocate(layout, start + len, dtype)
    }
}

/// What every byte holds until it is written, so that a stray or missing write shows. It is a valid `bool`.
const UNSET: u8 = 1;

pub(crate) struct Tensor {
    storage: Storage,
    pub layout: Layout,
    pub dtype: DType,
}

impl Tensor {
    fn allocate(layout: Layout, len: usize, dtype: DType) -> Tensor {
        let memory = plain_memory(len * dtype.element_size());
        // SAFETY: these are the memory's own bytes.
        unsafe { memory.as_ptr().write_bytes(UNSET, len * dtype.element_size()) };
        Tensor { storage: Storage::new(memory, Access::Private), layout, dtype }
    }

    pub fn of<S: Into<Scalar> + Copy>(values: &[S], dtype: DType) -> Tensor {
        let tensor = Tensor::allocate(Layout::contiguous([values.len()].into()), values.len(), dtype);
        let mut values = values.iter();
        tensor.set(|| (*values.next().unwrap()).into());
        tensor
    }

    pub fn view(&self) -> View<'_> {
        View { storage: &self.storage, layout: &self.layout, dtype: self.dtype }
    }

    pub fn set(&self, mut value: impl FnMut() -> Scalar) {
        let first = self.storage.memory().as_ptr();
        for position in self.layout.positions() {
            // SAFETY: the layout lies within the storage.
            with_element!(self.dtype, T => unsafe { first.cast::<T>().add(position).write(value().to()) });
        }
    }

    /// The elements in row-major order, broadcast to `shape`.
    pub fn expanded(&self, shape: &Shape) -> Vec<Scalar> {
        let (first, layout) = (self.storage.memory().as_ptr(), self.layout.expand(shape).unwrap());
        // SAFETY: the layout lies within the storage.
        let read = |position| with_element!(self.dtype, T => unsafe { first.cast::<T>().add(position).read() }.to_scalar());
        layout.positions().map(read).collect()
    }

    pub fn values(&self) -> Vec<Scalar> {
        self.expanded(&self.layout.shape)
    }

    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        self.values().into_iter().map(Scalar::to).collect()
    }

    /// Asserts that the elements are `want` cast to the dtype, and that nothing between them was written.
    #[track_caller]
    pub fn assert_is(&self, want: &[Scalar], case: &str) {
        let got = self.values();
        assert_eq!(got.len(), want.len(), "{case}");
        for (at, (&got, want)) in got.iter().zip(want).enumerate() {
            let want = want.rounded_to(self.dtype);
            let is_nan = |x: Scalar| x.to::<Complex64>().is_nan();
            assert!(
                got == want || (is_nan(got) && is_nan(want)),
                "{case}: element {at} is {got}, not {want}"
            );
        }
        let (memory, size) = (self.storage.memory(), self.dtype.element_size());
        // SAFETY: these are the memory's own bytes, and all are set.
        let mut bytes = unsafe { std::slice::from_raw_parts(memory.as_ptr(), memory.size()) }.to_vec();
        self.layout.positions().for_each(|position| bytes[position * size..][..size].fill(UNSET));
        assert!(bytes.iter().all(|&byte| byte == UNSET), "{case}: a gap was written");
    }
}

fn views<'a>(tensors: &[&'a Tensor]) -> Vec<View<'a>> {
    tensors.iter().map(|tensor| tensor.view()).collect()
}

pub(crate) fn run(op: &Op, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let specs = op.outputs("test", &views(inputs))?.into_iter();
    // As in a plan, an output does not start its memory.
    let offset = 64;
    let outputs: Vec<_> = specs
        .map(|spec| {
            Tensor::allocate(
                Layout { offset, ..spec.layout.clone() },
                offset + spec.layout.shape.numel(),
                spec.dtype,
            )
        })
        .collect();
    run_into(op, inputs, &outputs.iter().collect::<Vec<_>>())?;
    Ok(outputs)
}

pub(crate) fn run_one(op: &Op, inputs: &[&Tensor]) -> Tensor {
    run(op, inputs).unwrap().remove(0)
}

pub(crate) fn run_into(op: &Op, inputs: &[&Tensor], outputs: &[&Tensor]) -> Result<()> {
    // SAFETY: the tests pass outputs that the op allows.
    unsafe { Cpu.run(op, &views(inputs), &views(outputs)) }
}

/// For each line along `axis`, the row-major positions of its elements.
pub(crate) fn lines(shape: &Shape, axis: usize) -> Vec<Vec<usize>> {
    let (outer, inner): (usize, usize) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let line =
        |at: usize| (0..shape[axis]).map(|k| (at / inner * shape[axis] + k) * inner + at % inner).collect();
    (0..outer * inner).map(line).collect()
}

/// The reference for cheap functions: exact for integers, and otherwise through complex f64.
pub(crate) fn apply(op: foldspar_core::op::Binary, a: Scalar, b: Scalar) -> Scalar {
    use foldspar_core::op::Binary::*;
    let (x, y) = (a.to::<Complex64>(), b.to::<Complex64>());
    let order = match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Some(a.cmp(&b)),
        _ => x.re.partial_cmp(&y.re),
    };
    match (op, a, b) {
        (Add, Scalar::Int(a), Scalar::Int(b)) => a.wrapping_add(b).into(),
        (Sub, Scalar::Int(a), Scalar::Int(b)) => a.wrapping_sub(b).into(),
        (Mul, Scalar::Int(a), Scalar::Int(b)) => a.wrapping_mul(b).into(),
        (Mul, Scalar::Float(a), Scalar::Float(b)) => (a * b).into(),
        (Add, ..) => (x + y).into(),
        (Sub, ..) => (x - y).into(),
        (Mul, ..) => (x * y).into(),
        (Max | Min, ..) => {
            order.map_or(f64::NAN.into(), |order| if order.is_gt() == (op == Max) { a } else { b })
        }
        (Eq, ..) => (a == b).into(),
        (Ne, ..) => (a != b).into(),
        (Lt, ..) => order.is_some_and(|order| order.is_lt()).into(),
        (Le, ..) => order.is_some_and(|order| order.is_le()).into(),
        _ => unreachable!("no reference for {op:?}"),
    }
}
