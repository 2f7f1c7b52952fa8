use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::ffi::{self, DataType, Description};
use super::*;
use crate::prelude::*;
use crate::{Complex32, ErrorKind};

/// Another library's tensor over the numbers 0 to 11.
#[repr(C)]
struct Foreign {
    header: ffi::Versioned,
    dims: Vec<i64>,
    values: Vec<f32>,
    deletions: Arc<AtomicUsize>,
}

unsafe extern "C" fn delete(header: *mut ffi::Versioned) {
    // SAFETY: `foreign` leaked it.
    unsafe { Box::from_raw(header.cast::<Foreign>()) }.deletions.fetch_add(1, SeqCst);
}

/// A capsule, after `change`, and the count of its deleter's calls. No strides means a null pointer.
fn foreign(shape: &[i64], strides: &[i64], change: impl FnOnce(&mut Foreign)) -> (Capsule, Arc<AtomicUsize>) {
    let (mut dims, mut values) = ([shape, strides].concat(), (0..12).map(|n| n as f32).collect::<Vec<_>>());
    let first = dims.as_mut_ptr();
    let tensor = Description {
        data: values.as_mut_ptr().cast(),
        device_type: ffi::CPU,
        device_id: 0,
        ndim: shape.len() as i32,
        dtype: DataType { code: 2, bits: 32, lanes: 1 },
        shape: first,
        strides: if strides.is_empty() { ptr::null_mut() } else { first.wrapping_add(shape.len()) },
        byte_offset: 0,
    };
    let header =
        ffi::Versioned { version: [1, 3], context: ptr::null_mut(), deleter: Some(delete), flags: 0, tensor };
    let deletions = Arc::new(AtomicUsize::new(0));
    let mut whole = Box::new(Foreign { header, dims, values, deletions: deletions.clone() });
    change(&mut whole);
    // SAFETY: it is a versioned struct with no other owner.
    (unsafe { Capsule::from_raw(NonNull::from(Box::leak(whole)).cast(), Abi::Versioned) }, deletions)
}

type Change = fn(&mut Foreign);

#[test]
fn an_import_reads_any_layout_and_deletes_after_its_last_view() -> Result<()> {
    type Case = (&'static str, &'static [i64], &'static [i64], Change, &'static [f32]);
    #[rustfmt::skip]
    let cases: [Case; 7] = [
        ("no strides", &[2, 2], &[], |_| {}, &[0., 1., 2., 3.]),
        ("columns", &[2, 2], &[1, 3], |_| {}, &[0., 3., 1., 4.]),
        ("byte offset", &[3], &[3], |it| it.header.tensor.byte_offset = 4, &[1., 4., 7.]),
        ("reversed", &[3], &[-2], |it| it.header.tensor.byte_offset = 20, &[5., 3., 1.]),
        ("repeated", &[2, 2], &[0, 1], |_| {}, &[0., 1., 0., 1.]),
        ("0-dim", &[], &[], |it| it.header.tensor.byte_offset = 8, &[2.]),
        ("empty and null", &[0, 3], &[3, 1], |it| it.header.tensor.data = ptr::null_mut(), &[]),
    ];
    for (name, shape, strides, change, want) in cases {
        let (capsule, deletions) = foreign(shape, strides, change);
        let view = Tensor::from_dlpack(capsule)?.unsqueeze(0)?;
        assert_eq!((view.to_vec::<f32>()?.as_slice(), deletions.load(SeqCst)), (want, 0), "{name}");
        std::thread::spawn(move || drop(view)).join().unwrap();
        assert_eq!(deletions.load(SeqCst), 1, "{name}");
    }
    Ok(())
}

#[test]
fn a_bad_capsule_is_refused_and_deleted_once() {
    #[rustfmt::skip]
    let cases: [(Change, ErrorKind, &str); 10] = [
        (|it| it.header.version = [2, 0], ErrorKind::Value, "DLPack 2.0"),
        (|it| it.header.tensor.device_type = 4, ErrorKind::Device, "device type 4"),
        (|it| it.header.tensor.dtype.code = 1, ErrorKind::DType, "code 1 with 32 bits"),
        (|it| it.header.tensor.dtype.lanes = 4, ErrorKind::DType, "4 lanes"),
        (|it| it.header.tensor.ndim = -1, ErrorKind::Shape, "-1 sizes"),
        (|it| it.header.tensor.shape = ptr::null_mut(), ErrorKind::Shape, "sizes at 0x0"),
        (|it| it.dims[0] = -3, ErrorKind::Shape, "negative"),
        (|it| it.dims[1] = i64::MAX / 2, ErrorKind::Value, "no memory holds"),
        (|it| it.header.tensor.byte_offset = u64::MAX, ErrorKind::Value, "no memory holds"),
        (|it| it.header.tensor.data = ptr::null_mut(), ErrorKind::Value, "no memory holds"),
    ];
    for (change, kind, words) in cases {
        let (capsule, deletions) = foreign(&[3], &[1], change);
        let error = Tensor::from_dlpack(capsule).unwrap_err();
        assert_eq!((error.op(), error.kind(), deletions.load(SeqCst)), ("from_dlpack", kind, 1), "{words}");
        assert!(error.message().contains(words), "{error}");
    }
}

#[test]
fn unaligned_elements_are_copied_if_that_is_allowed() -> Result<()> {
    let shift = |it: &mut Foreign| {
        let bytes = it.header.tensor.data.cast::<u8>();
        // SAFETY: the vector has 48 bytes.
        unsafe { bytes.copy_to(bytes.add(1), 44) };
        it.header.tensor.byte_offset = 1;
    };
    assert_eq!(Tensor::from_dlpack(foreign(&[2, 2], &[1, 4], shift).0)?, [0., 4., 1., 5.]);
    let never = ImportOptions::new().copy(false);
    assert!(Tensor::from_dlpack_with(foreign(&[2], &[], shift).0, never).is_err());
    Ok(())
}

#[test]
fn a_write_reaches_the_lender_unless_the_import_is_read_only_or_a_copy() -> Result<()> {
    let cases = [
        (0, ImportOptions::new(), true),
        (ffi::READ_ONLY, ImportOptions::new(), false),
        (0, ImportOptions::new().read_only(true), false),
        (0, ImportOptions::new().copy(true), false),
    ];
    for (flags, options, reaches) in cases {
        let mut x = Tensor::from_dlpack_with(foreign(&[2], &[], |it| it.header.flags = flags).0, options)?;
        let alias = x.clone();
        x.fill_(9)?;
        assert_eq!(alias == [9., 9.], reaches);
    }
    Ok(())
}

#[test]
fn every_dtype_returns_at_its_address() -> Result<()> {
    for (&dtype, abi) in DType::ALL.iter().flat_map(|dtype| [(dtype, Abi::Versioned), (dtype, Abi::Legacy)]) {
        let mut x = Tensor::new([2, 3], [0, 1, 1, 0, 0, 1])?.to(dtype)?.t()?;
        let address = x.data_ptr();
        let y = Tensor::from_dlpack(x.to_dlpack_with(ExportOptions::new().abi(abi))?)?;
        assert_eq!((y.dtype(), y.strides(), y.data_ptr()), (dtype, x.strides(), address));
        assert_eq!(y, [0, 0, 1, 0, 1, 1]);
    }
    Ok(())
}

#[test]
fn a_borrowers_write_reaches_the_lender_and_no_earlier_clone() -> Result<()> {
    let mut x = Tensor::new([2], [1., 2.])?.with_grad();
    let (clone, square) = (x.clone(), x.mul(&x)?);
    Tensor::from_dlpack(x.to_dlpack()?)?.fill_(5)?;
    assert_eq!(x, [5., 5.]);
    assert_eq!(clone, [1., 2.]);
    square.backward()?;
    assert_eq!(x.grad()?, [2., 4.]);
    Ok(())
}

#[test]
fn a_read_only_loan_and_a_copy_are_flagged_and_keep_their_values() -> Result<()> {
    let cases = [(ExportOptions::new().read_only(true), 1), (ExportOptions::new().copy(true), 2)];
    for (options, flags) in cases {
        let mut x = Tensor::new([2], [1., 2.])?;
        let capsule = x.to_dlpack_with(options)?;
        // SAFETY: the capsule holds a versioned struct.
        assert_eq!(unsafe { capsule.pointer.cast::<ffi::Versioned>().as_ref() }.flags, flags);
        x.fill_(0)?;
        assert_eq!(Tensor::from_dlpack(capsule)?, [1., 2.]);
    }
    Ok(())
}

#[test]
fn a_conjugate_view_is_lent_as_its_values() -> Result<()> {
    let mut x = Tensor::new([1], [Complex32::new(1., 2.)])?.conj()?;
    assert_eq!(Tensor::from_dlpack(x.to_dlpack()?)?, [Complex32::new(1., -2.)]);
    Ok(())
}

#[test]
fn round_trips_build_no_chain() -> Result<()> {
    let (capsule, deletions) = foreign(&[3], &[2], |_| {});
    let mut x = Tensor::from_dlpack(capsule)?;
    // A chain this long would overflow the stack when it is dropped.
    for _ in 0..50_000 {
        x = Tensor::from_dlpack(x.to_dlpack()?)?;
    }
    assert_eq!(x, [0., 2., 4.]);
    drop(x);
    assert_eq!(deletions.load(SeqCst), 1);
    Ok(())
}
