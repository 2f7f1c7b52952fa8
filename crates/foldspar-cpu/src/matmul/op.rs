//! [`Op::Matmul`](foldspar_core::op::Op::Matmul): dtypes, batches and strides, reduced to [`Product`]s.

use std::ops::Range;

use foldspar_core::memory::Memory;
use foldspar_core::{DType, Device, Element, Error, Result, View};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use smallvec::SmallVec;

use super::product::{GRAIN, work};
use super::weights::Kept;
use super::widen::{Widened, is_half, narrow};
use super::{Kernels, Matrix, Number, Operand, Product, Tail};
use crate::epilogue::Epilogue;
use crate::pool;
use crate::simd::Isa;

/// Up to this many multiply-adds, plain loops finish before a [`Product`] has been planned.
const TINY: usize = 64;

/// Computes `inputs[0] @ inputs[1]`, plus `inputs[2]` if there is one. With an `epilogue`, they are matrices of f32.
///
/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run). The output may be the very same view as the addend.
pub(crate) unsafe fn run(
    inputs: &[View<'_>],
    output: View<'_>,
    epilogue: Option<&Epilogue<'_>>,
) -> Result<()> {
    let run = match output.dtype {
        DType::F32 => run_as::<f32, f32>,
        DType::F64 => run_as::<f64, f64>,
        DType::F16 => run_as::<f16, f32>,
        DType::BF16 => run_as::<bf16, f32>,
        DType::U8 => run_as::<u8, i32>,
        DType::I8 => run_as::<i8, i32>,
        DType::I16 => run_as::<i16, i32>,
        DType::I32 => run_as::<i32, i32>,
        DType::I64 => run_as::<i64, i64>,
        DType::C64 => run_as::<Complex32, Complex32>,
        DType::C128 => run_as::<Complex64, Complex64>,
        other => return Err(Error::dtype("matmul", format!("got {other}; it takes numbers"))),
    };
    // SAFETY: the caller vouches for the views.
    unsafe { run(inputs, output, epilogue) }
}

/// Multiplies elements of type `S`, summing in `T`.
unsafe fn run_as<S: Element, T: Number>(
    inputs: &[View<'_>],
    output: View<'_>,
    epilogue: Option<&Epilogue<'_>>,
) -> Result<()> {
    if output.shape().contains(&0) {
        return Ok(());
    }
    let isa = Isa::current();
    let kernels = T::kernels(isa);
    let mut batch = Batch::<S>::new(inputs, output);
    let (count, [m, n, k]) = (batch.count(), batch.item.sizes);
    crate::work::note([count, m, n, k]);
    if (m * n).saturating_mul(k.max(1)) <= TINY {
        pool::split(count, GRAIN / TINY, |items| {
            // SAFETY: the caller vouches for the views, and each item has its own part of the output.
            items.for_each(|at| unsafe { batch.at(at).run_plain::<T>() });
        });
        // SAFETY: the whole product is written.
        epilogue.inspect(|epilogue| unsafe { epilogue.apply(0..m, 0..n) });
        return Ok(());
    }
    let is_flipped = epilogue.is_none() && batch.item.is_better_flipped(kernels);
    if is_flipped {
        batch.flip();
    }
    // Where the kernels cannot write the output themselves, they write a stage from which it is copied.
    let is_direct = S::DTYPE == T::DTYPE && batch.item.has_contiguous_rows();
    let stage_bytes = (count * m * n).saturating_mul(size_of::<T>());
    let stage = if is_direct { None } else { Some(Memory::allocate(Device::Cpu, stage_bytes)?) };
    let weight = (S::DTYPE == T::DTYPE && count == 1 && !is_flipped).then_some(inputs[1]);
    let weight = weight.filter(|b| b.storage.is_weight());

    let run_item = |index: usize, threads: usize| {
        let stage = stage.as_ref().map(|stage| stage.as_ptr().cast::<T>().wrapping_add(index * m * n));
        // SAFETY: as above, and each item has its own part of the stage.
        unsafe { batch.at(index).run(isa, stage, weight, epilogue, threads) };
    };
    let threads = pool::num_threads();
    let work = work([m, n, k], kernels);
    if count % threads == 0 || count >= 4 * threads || work < threads * GRAIN {
        pool::split(count, GRAIN / work, |items| items.for_each(|index| run_item(index, 1)));
    } else {
        (0..count).for_each(|index| run_item(index, threads));
    }
    Ok(())
}

/// One product of a batch.
#[derive(Clone, Copy)]
struct Item<S> {
    /// `m`, `n` and `k`.
    sizes: [usize; 3],
    a: Matrix<S>,
    b: Matrix<S>,
    out: Matrix<S>,
    addend: Option<Matrix<S>>,
}

impl<S: Element> Item<S> {
    fn has_contiguous_rows(&self) -> bool {
        self.out.column_stride == 1 && self.addend.is_none_or(|addend| matches!(addend.column_stride, 0 | 1))
    }

    /// Whether to compute the transpose of the result, as `bᵀ @ aᵀ`.
    fn is_better_flipped<T>(&self, kernels: &Kernels<T>) -> bool {
        let [m, n, k] = self.sizes;
        if self.out.column_stride != 1 {
            return self.out.row_stride == 1;
        }
        // Vectors run along the rows of the result. If those are short, its columns fill them better.
        self.a.row_stride == 1
            && self.a.column_stride != 1
            && n < m.min(kernels.width)
            && (n == 1 || k >= 4 * n)
    }

    unsafe fn run<T: Number>(
        &self,
        isa: Isa,
        stage: Option<*mut T>,
        weight: Option<View<'_>>,
        epilogue: Option<&Epilogue<'_>>,
        threads: usize,
    ) {
        let (a, b) = (Widened::new(isa, self.a), Widened::new(isa, self.b));
        let mut product = Product::new(isa, self.sizes, a.operand(), b.operand(), self.out.cast());
        let stage = stage.map(|stage| Matrix::row_major(stage, product.n));
        match stage {
            Some(stage) => product.out = stage,
            None => product.addend = self.addend.map(Matrix::cast),
        }
        product.b_is_weight = weight.is_some();
        let kept = weight.and_then(|weight| Some((weight, Kept::find(weight, &product)?)));
        // SAFETY: the caller vouches for the matrices.
        let packed = kept.as_ref().and_then(|(weight, kept)| unsafe { kept.packed(*weight, &product) });
        if let Some(packed) = packed {
            product.b = Operand::Packed(packed);
        }
        let tail =
            epilogue.filter(|_| stage.is_none() && product.takes_tail()).map(|epilogue| &epilogue.tail);
        // SAFETY: only a product of `f32` has an epilogue.
        product.tail = tail.map(|tail| unsafe { &*std::ptr::from_ref(tail).cast::<Tail<T>>() });
        // SAFETY: the caller vouches for the matrices, and this part of the product is final.
        let finish = |rows: Range<usize>, columns: Range<usize>| unsafe {
            if let Some(stage) = stage {
                rows.clone().for_each(|row| self.write_row(isa, row, columns.clone(), stage));
            }
            match epilogue {
                Some(epilogue) if tail.is_some() => epilogue.map(rows, columns),
                Some(epilogue) => epilogue.apply(rows, columns),
                None => {}
            }
        };
        product.finish = (stage.is_some() || epilogue.is_some()).then_some(&finish);
        // SAFETY: the caller vouches for the matrices.
        unsafe { product.run_on(threads) };
    }

    unsafe fn run_plain<T: Number>(&self) {
        let [m, n, k] = self.sizes;
        for row in 0..m {
            for column in 0..n {
                // SAFETY: the caller vouches for the matrices.
                unsafe {
                    let term = |at| (*self.a.at(row, at)).cast::<T>().times((*self.b.at(at, column)).cast());
                    self.write(row, column, (0..k).map(term).fold(T::default(), T::plus));
                }
            }
        }
    }

    /// [`Item::write`] for a part of a row of `sums`.
    unsafe fn write_row<T: Number>(&self, isa: Isa, row: usize, mut columns: Range<usize>, sums: Matrix<T>) {
        let is_contiguous = |matrix: Matrix<S>| matrix.column_stride == 1;
        // SAFETY: the caller vouches for the elements, and halves are summed in f32.
        unsafe {
            if const { is_half::<S>() } && is_contiguous(self.out) && self.addend.is_none_or(is_contiguous) {
                let (first, start) =
                    (sums.at(row, columns.start), |matrix: Matrix<S>| matrix.at(row, columns.start));
                columns.start +=
                    narrow(isa, first.cast(), self.addend.map(start), start(self.out), columns.len());
            }
            columns.for_each(|column| self.write(row, column, *sums.at(row, column)));
        }
    }

    /// Adds the addend to `sum`, and rounds it into the output.
    #[inline(always)]
    unsafe fn write<T: Number>(&self, row: usize, column: usize, sum: T) {
        // SAFETY: the caller vouches for the element.
        unsafe {
            let sum = self.addend.map_or(sum, |addend| sum.plus((*addend.at(row, column)).cast()));
            *self.out.at(row, column) = sum.cast();
        }
    }
}

/// The products of one call.
struct Batch<S> {
    /// The first product.
    item: Item<S>,
    /// From the innermost dimension out: its size, and the strides of `a`, `b`, `out` and the addend.
    dimensions: SmallVec<[(usize, [isize; 4]); 4]>,
}

impl<S: Element> Batch<S> {
    fn new(inputs: &[View<'_>], output: View<'_>) -> Batch<S> {
        let (a, b, addend) = (inputs[0], inputs[1], inputs.get(2).copied());
        // Dimensions count from the last, and a missing or single one broadcasts.
        let size = |view: View<'_>, back: usize| view.shape().iter().nth_back(back).copied().unwrap_or(1);
        let stride = |view: View<'_>, back: usize| match size(view, back) {
            1 => 0,
            _ => view.layout.strides[view.layout.rank() - 1 - back],
        };
        let strides = |back| {
            [Some(a), Some(b), Some(output), addend].map(|view| view.map_or(0, |view| stride(view, back)))
        };

        let (mut m, n, k) = (size(output, 1), size(output, 0), size(a, 0));
        let (mut down, across) = (strides(1), strides(0));
        let mut dimensions = SmallVec::new();
        for back in (2..output.layout.rank()).filter(|&back| size(output, back) > 1) {
            let next = strides(back);
            // Products that share `b` are one taller product, if their rows are evenly spaced.
            if next[1] == 0 && (m == 1 || [0, 2, 3].iter().all(|&at| next[at] == down[at] * m as isize)) {
                if m == 1 {
                    down = [next[0], down[1], next[2], next[3]];
                }
                m *= size(output, back);
            } else {
                dimensions.push((size(output, back), next));
            }
        }
        // The stride of a single row or column is free, and 1 lets it count as contiguous.
        let matrix = |view: View<'_>, at: usize, rows: usize, columns: usize| Matrix {
            first: view.first().cast(),
            row_stride: if rows == 1 { 1 } else { down[at] },
            column_stride: if columns == 1 { 1 } else { across[at] },
        };
        let (a, b, out) = (matrix(a, 0, m, k), matrix(b, 1, k, n), matrix(output, 2, m, n));
        let addend = addend.map(|addend| matrix(addend, 3, m, n));
        Batch { item: Item { sizes: [m, n, k], a, b, out, addend }, dimensions }
    }

    fn count(&self) -> usize {
        self.dimensions.iter().map(|(size, _)| size).product()
    }

    /// Turns each product into `bᵀ @ aᵀ`, written to the transpose of the output.
    fn flip(&mut self) {
        let Item { sizes: [m, n, k], a, b, out, addend } = self.item;
        let (a, b, out) = (b.transposed(), a.transposed(), out.transposed());
        self.item = Item { sizes: [n, m, k], a, b, out, addend: addend.map(Matrix::transposed) };
        self.dimensions.iter_mut().for_each(|(_, strides)| strides.swap(0, 1));
    }

    #[inline]
    fn at(&self, mut index: usize) -> Item<S> {
        let mut item = self.item;
        for &(size, strides) in &self.dimensions {
            let (position, rest) = if index < size { (index, 0) } else { (index % size, index / size) };
            let matrices = [&mut item.a, &mut item.b, &mut item.out].into_iter().chain(&mut item.addend);
            for (matrix, stride) in matrices.zip(strides) {
                matrix.first = matrix.first.wrapping_offset(position as isize * stride);
            }
            index = rest;
        }
        item
    }
}
