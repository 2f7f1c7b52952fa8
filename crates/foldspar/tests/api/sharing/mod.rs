//! Borrowed memory and re-pointed tensors. These tests use the plain allocator, so that valgrind sees each block.

mod model;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldspar::nn::Param;
use foldspar::prelude::*;
use foldspar::{Blob, BlobOptions, Complex32, Element, ErrorKind, autograd};

use crate::support::{assert_error, plainly};

/// The owner's side of a blob, whose deleter frees it.
struct Loan<T> {
    elements: *mut [T],
    deletions: Arc<AtomicUsize>,
}

impl<T: Element> Loan<T> {
    fn new(mut values: Vec<T>) -> (Loan<T>, Blob) {
        let elements = std::ptr::slice_from_raw_parts_mut(values.as_mut_ptr(), values.len());
        let (deletions, count) = counter();
        // SAFETY: the deleter owns the vector, and each test uses it from one thread at a time.
        let blob =
            unsafe { Blob::new(elements.cast::<T>(), elements.len(), move || (drop(values), count()).1) };
        (Loan { elements, deletions }, blob)
    }

    fn deletions(&self) -> usize {
        self.deletions.load(Ordering::SeqCst)
    }

    fn with<R>(&self, access: impl FnOnce(&mut [T]) -> R) -> R {
        assert_eq!(self.deletions(), 0);
        // SAFETY: the deleter has not run, and no tensor is in use meanwhile.
        access(unsafe { &mut *self.elements })
    }

    fn values(&self) -> Vec<T> {
        self.with(|values| values.to_vec())
    }
}

/// A count, and a deleter that adds to it.
fn counter() -> (Arc<AtomicUsize>, impl FnOnce() + Send) {
    let count = Arc::new(AtomicUsize::new(0));
    (count.clone(), move || _ = count.fetch_add(1, Ordering::SeqCst))
}

fn ramp(len: u8) -> (Loan<f32>, Blob) {
    Loan::new((0..len).map(f32::from).collect())
}

/// A shape, strides, an offset, and what is expected of them.
type Case<T> = (&'static [usize], &'static [isize], usize, T);

fn strided(strides: &[isize], offset: usize) -> BlobOptions {
    BlobOptions::new().strides(strides.to_vec()).offset(offset)
}

#[test]
fn a_blob_is_read_at_any_strides_and_alignment() -> Result<()> {
    let cases: [Case<&[f32]>; 5] = [
        (&[3], &[3], 1, &[1., 4., 7.]),
        (&[2, 2], &[1, 3], 1, &[1., 4., 2., 5.]),
        (&[3], &[-2], 9, &[9., 7., 5.]),
        (&[2, 2], &[0, 1], 8, &[8., 9., 8., 9.]),
        (&[1, 2], &[isize::MAX, 1], 0, &[0., 1.]),
    ];
    plainly(|| {
        for (shape, strides, offset, want) in cases {
            let x = Tensor::from_blob_with(ramp(10).1, shape, strided(strides, offset))?;
            assert_eq!(x.add(0)?.to_vec::<f32>()?, want, "strides {strides:?}");
        }
        // Whatever the vector's address, these starts cover each place in a 64-byte line.
        for offset in 0..16 {
            let x =
                Tensor::from_blob_with(ramp(64 + offset as u8).1, [8, 8], BlobOptions::new().offset(offset))?;
            let own = Tensor::arange(offset as f32, offset + 64, 1)?.reshape([8, 8])?;
            assert_eq!(
                x.matmul(&x).add(&x).sum_dim(1, false)?,
                own.matmul(&own).add(&own).sum_dim(1, false).to_vec::<f32>()?
            );
        }
        Ok(())
    })
}

#[test]
fn a_refused_blob_is_deleted_once() {
    let cases: [Case<&str>; 6] = [
        (&[7], &[1], 0, "outside the 6 elements"),
        (&[], &[], 6, "outside"),
        (&[2], &[-1], 0, "outside"),
        (&[3], &[isize::MAX], 0, "outside"),
        (&[2, 3], &[1], 0, "each dimension needs one"),
        (&[1 << 40, 1 << 40], &[0, 0], 0, "overflows"),
    ];
    for (shape, strides, offset, cause) in cases {
        let (loan, blob) = ramp(6);
        assert_error(
            Tensor::from_blob_with(blob, shape, strided(strides, offset)),
            ErrorKind::Shape,
            &["from_blob", cause],
        );
        assert_eq!(loan.deletions(), 1, "{cause}");
    }
    let mut words = [0u32; 2];
    for (pointer, cause) in
        [(std::ptr::null_mut(), "null"), (words.as_mut_ptr().cast::<u8>().wrapping_add(1), "multiple of 4")]
    {
        let (deletions, deleter) = counter();
        // SAFETY: the blob is refused before anything reads it.
        let blob = unsafe { Blob::with_dtype(pointer, 1, DType::F32, deleter) };
        assert_error(Tensor::from_blob(blob, [1]), ErrorKind::Value, &[cause]);
        assert_eq!(deletions.load(Ordering::SeqCst), 1, "{cause}");
    }
}

#[test]
fn an_empty_tensor_with_a_null_pointer_is_deleted_with_its_last_user() -> Result<()> {
    let (deletions, deleter) = counter();
    // SAFETY: there are no elements.
    let mut x = Tensor::from_blob(unsafe { Blob::new(std::ptr::null_mut::<f64>(), 0, deleter) }, [0, 3])?;
    x.fill_(1)?;
    let view = x.t()?;
    drop(x);
    assert_eq!((view.sum()?.item::<f64>()?, deletions.load(Ordering::SeqCst)), (0., 0));
    std::thread::spawn(move || drop(view)).join().unwrap();
    assert_eq!(deletions.load(Ordering::SeqCst), 1);
    Ok(())
}

#[test]
fn writes_reach_the_owner_whatever_the_view() -> Result<()> {
    plainly(|| {
        let (loan, blob) = ramp(4);
        let mut x = Tensor::from_blob(blob, [2, 2])?;
        x.copy_(x.t()?)?;
        assert_eq!(loan.values(), [0., 2., 1., 3.]);
        x.select(1, 1)?.fill_(7)?;
        x.mul_(Tensor::full([], 2.)?.with_grad())?;
        assert_eq!(loan.values(), [0., 14., 2., 14.]);
        assert_error(x.detach().expand([2, 2, 2])?.add_(1), ErrorKind::Value, &["add_", "share one address"]);

        let (loan, blob) = Loan::new(vec![Complex32::new(1., 2.)]);
        let mut conjugate = Tensor::from_blob(blob, [1]).conj()?;
        conjugate.add_(Complex32::new(0., 5.))?;
        assert_eq!(loan.values(), [Complex32::new(1., -3.)]);
        Ok(())
    })
}

#[test]
fn new_tensors_never_alias_a_blob() -> Result<()> {
    type Make = fn(&Tensor) -> Result<Tensor>;
    let makers: &[(&str, Make)] = &[
        ("copy", |x| x.copy()),
        ("to", |x| x.to(TensorOptions::new().copy(true))),
        ("cat", |x| Tensor::cat(&[x], 0)),
        ("cat of nothing", |x| Tensor::cat(&[x, &Tensor::zeros([0])?], 0)),
        ("stack", |x| Tensor::stack(&[x], 0)),
        ("add", |x| x.add(0)),
        ("sum_dim", |x| x.sum_dim(0, true)),
        ("amax", |x| x.amax(0, false)),
        ("repeat", |x| x.repeat([1, 1])),
        ("repeat_interleave", |x| x.repeat_interleave(1, 0)),
        ("matrix_power", |x| x.reshape([2, 2]).matrix_power(1)),
        ("pad", |x| x.pad_with([0, 0], PadMode::Reflect)),
        ("roll", |x| x.roll(0, 0)),
        ("flip", |x| x.flip(0)),
        ("diff", |x| x.diff(0, 1)),
        ("cumsum", |x| x.cumsum(0)),
        ("state_dict", |x| Param::new(x.clone()).state_dict()?.get("")),
    ];
    plainly(|| {
        for (name, make) in makers {
            let (loan, blob) = ramp(4);
            let made = make(&Tensor::from_blob(blob, [1, 4])?)?;
            assert_eq!((loan.deletions(), made.sum()?.item::<f32>()?), (1, 6.), "{name}");
        }
        Ok(())
    })
}

#[test]
fn gradients_ignore_what_the_owner_writes_later() -> Result<()> {
    plainly(|| {
        let (loan, blob) = ramp(2);
        let (x, table) = (Tensor::from_blob(blob, [1, 2])?, Tensor::ones([1, 2])?.with_grad());
        let seeded = || autograd::GradOptions::new().gradient(x.clone());
        let product = table.mul(&x)?;
        let passed = autograd::grad_with(&table.add(1)?, &[&table], seeded())?;
        Tensor::from_list([0i64])?.embedding(&table).backward_with(seeded())?;
        loan.with(|values| values.fill(9.));
        assert_eq!(passed[0], [0., 1.]);
        assert_eq!(table.grad()?, [0., 1.]);
        assert_eq!(autograd::grad(&product, &[&table])?[0], [0., 1.]);
        Ok(())
    })
}

#[test]
fn a_fold_keeps_each_example_that_passed_through_one_blob() -> Result<()> {
    let (loan, blob) = ramp(2);
    let (x, mut fold) = (Tensor::from_blob(blob, [1, 2])?, foldspar::fold::Fold::new());
    let double = fold.op("double", |[x]| x.mul(2));
    let [first] = fold.add(double, [(&x).into()])?;
    loan.with(|values| values.fill(5.));
    let [second] = fold.add(double, [x.into()])?;
    assert_eq!(fold.run(&[first, second])?, [0., 2., 10., 10.]);
    Ok(())
}

#[test]
fn loading_a_state_dict_writes_to_a_borrowed_parameter() -> Result<()> {
    let (loan, blob) = ramp(2);
    let param = Param::new(Tensor::from_blob(blob, [2])?);
    param.load_state_dict(&[("", Tensor::ones([2])?)].into_iter().collect())?;
    assert_eq!(loan.values(), [1., 1.]);
    Ok(())
}

#[test]
fn a_repointed_tensor_keeps_its_shape_and_gradient_and_a_refusal_changes_nothing() -> Result<()> {
    plainly(|| {
        let (mut x, source) = (Tensor::zeros([4])?.with_grad(), Tensor::new([2, 2], [1., 2., 3., 4.])?);
        x.share_data(&source)?;
        x.mul(&x).backward()?;
        assert_eq!(x.grad()?, [2., 4., 6., 8.]);
        assert_error(x.share_data(&Tensor::zeros([3])?), ErrorKind::Shape, &["share_data", "[3]", "[4]"]);
        assert_error(x.share_data(&source.t()?), ErrorKind::Shape, &["contiguous"]);
        assert_error(x.share_data(&source.to(DType::F64)?), ErrorKind::DType, &["float64", "float32"]);
        let (loan, blob) = ramp(3);
        assert_error(
            x.share_external_pointer(blob),
            ErrorKind::Shape,
            &["share_external_pointer", "3 elements"],
        );
        assert_eq!((loan.deletions(), x.data_ptr(), x.dim()), (1, source.data_ptr(), 1));
        Ok(())
    })
}
