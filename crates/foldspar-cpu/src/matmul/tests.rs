//! Products against plain loops. Most operands are small integers, so that every order of summing is exact.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering};

use foldspar_core::{Access, Element, Layout, Scalar, Shape, Storage, View};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::vector::Array;
use super::*;
use crate::simd::{Isa, portable};
use crate::tests::support::{is_emulated, plain_memory, seed_count};

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn small(&mut self) -> f64 {
        self.below(7) as f64 - 3.0
    }

    /// Sizes on both sides of every tile, block and route, with at most about `budget` multiply-adds.
    fn sizes(&mut self, budget: usize) -> [usize; 3] {
        if budget > 500_000 && self.below(10) == 0 {
            // Few rows by long ones, which are streamed.
            return [1 + self.below(12), 520 + self.below(300), 30 + self.below(40)];
        }
        loop {
            let sizes = [(); 3].map(|()| {
                let bound = [3, 9, 9, 40, 40, 150, 500, 2500][self.below(8)];
                self.below(bound) + usize::from(self.below(20) > 0)
            });
            if sizes.iter().map(|size| size + 2).product::<usize>() <= budget {
                return sizes;
            }
        }
    }
}

fn rounds(sample: usize) -> usize {
    seed_count(sample as u64) as usize
}

struct Tensor<S> {
    storage: Storage,
    layout: Layout,
    elements: *mut S,
}

impl<S: Element> Tensor<S> {
    /// A view of `layout` over a storage that ends with its last element.
    fn new(layout: Layout, mut value: impl FnMut() -> S) -> Tensor<S> {
        let len = layout.positions().max().map_or(0, |last| last + 1);
        let memory = plain_memory(len * size_of::<S>());
        let elements = memory.as_ptr().cast::<S>();
        // SAFETY: the memory holds `len` elements.
        (0..len).for_each(|at| unsafe { elements.add(at).write(value()) });
        Tensor { storage: Storage::new(memory, Access::Private), layout, elements }
    }

    fn random(random: &mut Random, layout: Layout) -> Tensor<S> {
        Tensor::new(layout, || {
            S::from_scalar(Scalar::Complex(Complex64::new(random.small(), random.small())))
        })
    }

    fn view(&self) -> View<'_> {
        View { storage: &self.storage, layout: &self.layout, dtype: S::DTYPE }
    }

    fn values<T: Element>(&self, shape: &[usize]) -> Vec<T> {
        let layout = self.layout.expand(&Shape::from(shape)).unwrap();
        // SAFETY: the storage holds every position of the layout.
        layout.positions().map(|at| unsafe { *self.elements.add(at) }.cast()).collect()
    }

    fn matrix(&self) -> Matrix<S> {
        let first = self.view().first().cast();
        Matrix { first, row_stride: self.layout.strides[0], column_stride: self.layout.strides[1] }
    }
}

fn contiguous(shape: &[usize]) -> Layout {
    Layout::contiguous(Shape::from(shape))
}

/// Plain, transposed, padded, stepped or reversed; and broadcast too, if elements `may_repeat`.
fn random_layout(random: &mut Random, shape: &[usize], may_repeat: bool) -> Layout {
    let rank = shape.len();
    let mut order: Vec<usize> = (0..rank).rev().collect();
    if rank > 1 && random.below(2) == 0 {
        order.swap(0, 1 + random.below(rank - 1));
    }
    let mut layout = contiguous(shape);
    layout.offset = random.below(3);
    let mut stride = 1 + usize::from(random.below(8) == 0);
    for axis in order {
        layout.strides[axis] = stride as isize;
        match random.below(if axis + 2 < rank { 3 } else { 16 }) {
            0 if may_repeat => layout.strides[axis] = 0,
            3 => {
                layout.offset += stride * shape[axis].saturating_sub(1);
                layout.strides[axis] *= -1;
            }
            _ => {}
        }
        stride = stride * shape[axis].max(1) + random.below(2) * random.below(4);
    }
    layout
}

/// Adds the product of each pair of contiguous matrices to `sums`.
fn add_products<T: Number>(sums: &mut [T], a: &[T], b: &[T], [m, n, k]: [usize; 3]) {
    for (at, sum) in sums.iter_mut().enumerate() {
        let (item, row, column) = (at / (m * n), at / n, at % n);
        for term in 0..k {
            *sum = sum.plus(a[row * k + term].times(b[(item * k + term) * n + column]));
        }
    }
}

/// Checks the op on elements `S` against sums in `T`.
fn check_random_ops<S: Element, T: Number>(cases: usize, budget: usize) {
    Isa::for_each(|isa| {
        let random = &mut Random(1);
        for case in 0..rounds(cases) {
            let batch: Vec<usize> =
                (0..random.below(4).saturating_sub(1)).map(|_| 1 + random.below(5)).collect();
            let [m, n, k] = random.sizes(budget / batch.iter().product::<usize>());
            let [a_shape, b_shape, shape] =
                [[m, k], [k, n], [m, n]].map(|sizes| [&batch[..], &sizes].concat());
            let mut operand = |shape: &[usize], may_repeat| {
                let layout = random_layout(random, shape, may_repeat);
                Tensor::<S>::random(random, layout)
            };
            let (a, b) = (operand(&a_shape, true), operand(&b_shape, true));
            let (addend, in_place) = match case % 6 {
                0 => (Some(operand(&[n], true)), false),
                1 => (Some(operand(&[m, 1], true)), false),
                2 => (Some(operand(&shape, true)), false),
                3 => (Some(operand(&shape, false)), true),
                _ => (None, false),
            };
            let fresh = Tensor::<S>::random(random, contiguous(&shape));
            let out = addend.as_ref().filter(|_| in_place).unwrap_or(&fresh);

            let zeros = || vec![T::default(); shape.iter().product()];
            let mut want = addend.as_ref().map_or_else(zeros, |addend| addend.values(&shape));
            add_products(&mut want, &a.values(&a_shape), &b.values(&b_shape), [m, n, k]);
            let inputs: Vec<View<'_>> = [&a, &b].into_iter().chain(&addend).map(Tensor::view).collect();
            // SAFETY: the views lie within their storages, and only the addend may be the output.
            unsafe { run(&inputs, out.view(), None) }.unwrap();
            let is_right = out.values::<S>(&shape).into_iter().eq(want.into_iter().map(T::cast::<S>));
            assert!(is_right, "{} on {isa:?}, case {case}: {:?} @ {:?}", S::DTYPE, a.layout, b.layout);
        }
    });
}

#[test]
fn f32_products_match_plain_loops() {
    check_random_ops::<f32, f32>(300, 600_000);
}

#[test]
fn products_of_halves_match_plain_loops() {
    check_random_ops::<f16, f32>(200, 60_000);
    check_random_ops::<bf16, f32>(200, 60_000);
}

#[test]
fn products_of_every_other_dtype_match_plain_loops() {
    let checks = [
        check_random_ops::<f64, f64>,
        check_random_ops::<u8, i64>,
        check_random_ops::<i8, i64>,
        check_random_ops::<i16, i64>,
        check_random_ops::<i32, i64>,
        check_random_ops::<i64, i64>,
        check_random_ops::<Complex32, Complex64>,
        check_random_ops::<Complex64, Complex64>,
    ];
    checks.into_iter().for_each(|check| check(48, 60_000));
}

/// A matrix that is read through the hook.
struct Hooked(Matrix<f32>);

impl Source<f32> for Hooked {
    unsafe fn read(&self, rows: Range<usize>, columns: Range<usize>, to: Panels<f32>) {
        for (down, row) in rows.enumerate() {
            for (across, column) in columns.clone().enumerate() {
                // SAFETY: the caller vouches for both blocks.
                unsafe { *to.at(down, across) = *self.0.at(row, column) };
            }
        }
    }
}

/// The tiles of AVX-512, on any machine.
static SIXTEEN_LANES: Kernels<f32> = Kernels::for_32_registers::<Array<f32, 16, portable::Vector>>();

fn all_kernels() -> impl Iterator<Item = &'static Kernels<f32>> {
    Isa::available().map(f32::kernels).chain([&SIXTEEN_LANES]).take(if is_emulated() {
        1
    } else {
        usize::MAX
    })
}

#[test]
fn every_kind_of_operand_is_scaled_added_and_finished_once_on_every_tile_shape() {
    for kernels in all_kernels() {
        let random = &mut Random(2);
        for case in 0..rounds(150) {
            let [m, n, k] = random.sizes(1_000_000);
            let layouts = [random_layout(random, &[m, k], true), random_layout(random, &[k, n], true)];
            let [a, b] = layouts.map(|layout| Tensor::<f32>::random(random, layout));
            let out = Tensor::<f32>::random(random, contiguous(&[m, n]));
            let mut want = out.values::<f32>(&[m, n]);
            let doubled: Vec<f32> = a.values(&[m, k]).iter().map(|value: &f32| 2.0 * value).collect();
            add_products(&mut want, &doubled, &b.values(&[k, n]), [m, n, k]);

            let hooks = [a.matrix(), b.matrix()].map(|matrix| [Hooked(matrix), Hooked(matrix.transposed())]);
            // SAFETY: `b` has these sizes.
            let packed = unsafe { Packed::new(kernels, Operand::Strided(b.matrix()), k, n) }.unwrap();
            let [a, b] = [0, 1].map(|side| match random.below(6) {
                0 => Operand::Source(&hooks[side][0]),
                1 => Operand::TransposedSource(&hooks[side][1]),
                2 if side == 1 => Operand::Packed(packed.panels()),
                _ => Operand::Strided(hooks[side][0].0),
            });
            let to = Matrix::row_major(out.elements, n);
            let visits: Vec<AtomicU8> = want.iter().map(|_| AtomicU8::new(0)).collect();
            let finish = |rows: Range<usize>, columns: Range<usize>| {
                for (row, column) in rows.flat_map(|row| columns.clone().map(move |column| (row, column))) {
                    // SAFETY: the element is this thread's.
                    let got = unsafe { *to.at(row, column) };
                    assert_eq!(
                        got,
                        want[row * n + column],
                        "{} lanes, case {case}: {m} {n} {k}",
                        kernels.lanes
                    );
                    visits[row * n + column].fetch_add(1, Ordering::Relaxed);
                }
            };
            let (scale, addend) = (Some(2.0), Some(to));
            let plain = Product::new(Isa::Scalar, [m, n, k], a, b, to);
            let product = Product { kernels, scale, addend, finish: Some(&finish), ..plain };
            // SAFETY: the matrices have these sizes.
            unsafe { product.run_on(1 + case % 5) };
            assert!(visits.into_iter().all(|count| count.into_inner() == 1), "case {case}");
        }
    }
}

/// Values that round, so that the order of a sum shows.
fn fractions(random: &mut Random, layout: Layout) -> Tensor<f32> {
    Tensor::new(layout, || random.below(2001) as f32 / 1000.0 - 1.0)
}

#[test]
fn rounding_does_not_depend_on_the_number_of_threads() {
    for kernels in all_kernels() {
        let random = &mut Random(3);
        for _ in 0..rounds(30) {
            let [m, n, k] = random.sizes(3_000_000);
            let layouts = [random_layout(random, &[m, k], false), random_layout(random, &[k, n], false)];
            let operands = layouts.map(|layout| fractions(random, layout));
            let [a, b] = [0, 1].map(|side| Operand::Strided(operands[side].matrix()));
            let [one, two, seven] = [1, 2, 7].map(|threads| {
                let mut out = vec![f32::NAN; m * n];
                let product =
                    Product::new(Isa::Scalar, [m, n, k], a, b, Matrix::row_major(out.as_mut_ptr(), n));
                // SAFETY: the matrices have these sizes.
                unsafe { Product { kernels, ..product }.run_on(threads) };
                out
            });
            assert!(one == two && one == seven, "{} lanes: {m} {n} {k}", kernels.lanes);
        }
    }
}

fn multiply<S: Element>(a: &Tensor<S>, b: &Tensor<S>) -> Vec<S> {
    let shape = [a.layout.shape[0], b.layout.shape[1]];
    let out = Tensor::new(contiguous(&shape), S::default);
    // SAFETY: the views lie within their storages.
    unsafe { run(&[a.view(), b.view()], out.view(), None) }.unwrap();
    out.values(&shape)
}

#[test]
fn one_row_is_summed_in_the_same_bands_on_any_number_of_threads() {
    let random = &mut Random(5);
    for [k, n] in [[130, 1100], [1031, 531], [1030, 131], [9, 16_400]] {
        let [a, b] = [[1, k], [k, n]].map(|shape| fractions(random, contiguous(&shape)));
        let mut want = vec![0f64; n];
        add_products(&mut want, &a.values(&[1, k]), &b.values(&[k, n]), [1, n, k]);
        let [a, b] = [&a, &b].map(|factor| Operand::Strided(factor.matrix()));
        let [one, two, eleven] = [1, 2, 11].map(|threads| {
            let mut out = vec![f32::NAN; n];
            let product =
                Product::new(Isa::current(), [1, n, k], a, b, Matrix::row_major(out.as_mut_ptr(), n));
            // SAFETY: the matrices have these sizes.
            unsafe { product.run_on(threads) };
            out
        });
        assert!(one == two && one == eleven, "{k} by {n}");
        assert!(one.iter().zip(want).all(|(&got, want)| (f64::from(got) - want).abs() < 1e-4), "{k} by {n}");
    }
}

#[test]
fn a_weight_gives_the_same_bits_before_and_after_it_is_packed() {
    Isa::for_each(|isa| {
        let random = &mut Random(4);
        let plain = [70, 130, 520].map(|columns| contiguous(&[790, columns]));
        for layout in plain.into_iter().chain([contiguous(&[70, 790]).permute(&[1, 0])]) {
            for m in [1, 3, 5, 8, 20, 40, 70] {
                let (a, weight) =
                    (fractions(random, contiguous(&[m, 790])), fractions(random, layout.clone()));
                weight.storage.mark_as_weight();
                let first = multiply(&a, &weight);
                assert!((0..3).all(|_| multiply(&a, &weight) == first), "{m} rows on {isa:?}");
            }
        }
    });
}

#[test]
fn a_weight_is_packed_at_its_second_use_and_until_it_is_written() {
    let a = Tensor::new(contiguous(&[40, 30]), || 1f32);
    let weight = Tensor::new(contiguous(&[50, 30]).permute(&[1, 0]), || 0f32);
    weight.storage.mark_as_weight();
    // Writing behind the storage's back shows whether a product read the weight or a copy.
    let sum_after_writing = |value: f32| {
        // SAFETY: the weight has a first element.
        unsafe { weight.elements.write(value) };
        multiply(&a, &weight)[0]
    };
    assert_eq!([1.0, 2.0, 3.0].map(sum_after_writing), [1.0, 2.0, 2.0]);
    weight.storage.forget_packed();
    assert_eq!(sum_after_writing(4.0), 4.0);
}

#[test]
fn long_sums_do_not_stall() {
    fn sum_of_ones<S: Element>(k: usize) -> Vec<f64> {
        let ones = |shape: [usize; 2]| {
            let mut one = Tensor::new(contiguous(&[1, 1]), || 1f32.cast::<S>());
            one.layout = one.layout.expand(&Shape::from(&shape[..])).unwrap();
            one
        };
        multiply(&ones([1, k]), &ones([k, 2])).into_iter().map(S::cast).collect()
    }
    assert_eq!(sum_of_ones::<f16>(3000), [3000.0; 2]);
    assert_eq!(sum_of_ones::<bf16>(1024), [1024.0; 2]);
    assert_eq!(sum_of_ones::<f32>(17_000_000), [17e6; 2]);
}

#[test]
fn integer_products_wrap() {
    let (a, b) = (Tensor::new(contiguous(&[9, 9]), || i64::MAX), Tensor::new(contiguous(&[9, 9]), || 2i64));
    assert_eq!(multiply(&a, &b), [-18; 81]);
}
