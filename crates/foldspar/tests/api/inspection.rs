use foldspar::prelude::*;
use foldspar::{Complex32, ErrorKind, MemoryFormat, TensorLayout};

use crate::support::assert_error;
use crate::support::golden::cases;

const FORMATS: [(&str, MemoryFormat); 3] = [
    ("contiguous", MemoryFormat::Contiguous),
    ("channels_last", MemoryFormat::ChannelsLast),
    ("channels_last_3d", MemoryFormat::ChannelsLast3d),
];

#[test]
fn a_tensor_describes_itself() -> Result<()> {
    let x = Tensor::zeros_with([2, 3, 4], DType::F16)?;
    assert_eq!((x.size(0)?, x.size(-1)?, x.dim(), x.numel(), x.element_size()), (2, 4, 3, 24, 2));
    assert_eq!((x.dtype(), x.device(), x.layout()), (DType::F16, Device::Cpu, TensorLayout::Strided));
    assert!(x.is_floating_point() && x.is_contiguous() && !x.is_complex() && !x.requires_grad());
    let part = x.select(1, 2)?;
    assert_eq!(
        (part.strides(), part.data_ptr(), part.is_contiguous()),
        (&[12, 1][..], x.data_ptr().wrapping_add(16), false)
    );
    assert_error(x.size(3), ErrorKind::Index, &["size", "-3 to 2"]);
    Ok(())
}

#[test]
fn only_one_element_is_an_item() -> Result<()> {
    assert_eq!(Tensor::new([1, 1], [2.75])?.item::<i32>()?, 2);
    for (value, want) in [(0., false), (-0., false), (f32::NAN, true), (0.5, true)] {
        assert_eq!(Tensor::new([1], [value])?.is_nonzero()?, want, "{value}");
    }
    assert_error(Tensor::zeros([2])?.item::<f32>(), ErrorKind::Shape, &["item", "2 elements"]);
    assert_error(Tensor::zeros([0])?.is_nonzero(), ErrorKind::Shape, &["is_nonzero", "0 elements"]);
    Ok(())
}

#[test]
fn memory_formats_have_pytorchs_strides() -> Result<()> {
    for case in cases("formats") {
        let list = |key: &str| serde_json::from_value::<Vec<isize>>(case[key].clone()).unwrap();
        let count: isize = list("shape").iter().product();
        let source = Tensor::arange(0, count as i64, 1)?.reshape(list("shape")).permute(list("order"))?;
        let mut options = TensorOptions::from(DType::F64);
        options.memory_format =
            FORMATS.iter().find(|(name, _)| case["format"] == *name).map(|&(_, format)| format);
        let result = source.to(options)?;
        assert_eq!(result.strides(), list("strides"), "{case}");
        assert_eq!(
            case["contiguous_in"],
            serde_json::json!(FORMATS.map(|(_, format)| result.is_contiguous_in(format))),
            "{case}"
        );
        assert_eq!(result, source.to_vec::<i64>()?, "{case}");
    }
    let last = Tensor::zeros([2, 3, 4, 5])?.to(MemoryFormat::ChannelsLast)?;
    assert_eq!(last.narrow(2, 1, 2)?.memory_format(), MemoryFormat::ChannelsLast);
    assert_error(last.to(MemoryFormat::ChannelsLast3d), ErrorKind::Shape, &["to", "takes 5"]);
    Ok(())
}

#[test]
fn to_copies_only_for_a_change_or_when_asked() -> Result<()> {
    let (x, same) =
        (Tensor::ones([2, 3])?, TensorOptions::from((DType::F32, Device::Cpu)).non_blocking(true));
    assert_eq!(x.to(same.clone().memory_format(MemoryFormat::Contiguous))?.data_ptr(), x.data_ptr());
    for copy in [x.to(same.copy(true))?, x.to(DType::I32)?, x.t().to(MemoryFormat::Contiguous)?] {
        assert_ne!(copy.data_ptr(), x.data_ptr());
        assert_eq!(copy, [1; 6]);
    }
    Ok(())
}

#[test]
fn conjugation_is_a_free_view_that_copies_resolve() -> Result<()> {
    let z = Tensor::from_list([Complex32::new(1., 2.)])?;
    let conjugate = z.conj()?;
    assert!(conjugate.is_conj() && !conjugate.conj()?.is_conj() && !Tensor::ones([1])?.conj()?.is_conj());
    assert_eq!(conjugate.data_ptr(), z.data_ptr());
    for copy in [conjugate.resolve_conj()?, conjugate.copy()?, conjugate.to(DType::C128)?] {
        assert!(!copy.is_conj());
        assert_eq!(copy, [Complex32::new(1., -2.)]);
    }
    Ok(())
}

#[test]
fn nested_lists_go_in_and_come_out() -> Result<()> {
    let cube = vec![vec![vec![1i64, 2], vec![3, 4]], vec![vec![5, 6], vec![7, 8]]];
    let x = Tensor::from_list(&cube)?;
    assert_eq!((x.dtype(), x.to_list::<Vec<Vec<Vec<i64>>>>()?), (DType::I64, cube));
    assert_eq!(x.select(2, 1).t().to_list::<Vec<Vec<f64>>>()?, [[2., 6.], [4., 8.]]);
    assert!(Tensor::from_list(true).to_list::<bool>()?);
    assert_eq!(Tensor::from_list([0.1])?.dtype(), DType::F32);
    assert_eq!(Tensor::from_list_with(&[0.1][..], DType::F64).to_vec::<f64>()?, [0.1]);
    assert_eq!(Tensor::from_list(Vec::<[u8; 3]>::new())?.shape(), [0, 3]);
    assert_eq!(Tensor::zeros([2, 0])?.to_list::<Vec<Vec<f32>>>()?, [[0.; 0]; 2]);

    let ragged = Tensor::from_list([vec![1, 2], vec![3], vec![4, 5, 6]]);
    assert_error(
        ragged,
        ErrorKind::Shape,
        &["from_list", "dimension 1, one has 1 items and the first has 2"],
    );
    assert_error(x.to_list::<Vec<i64>>(), ErrorKind::Shape, &["to_list", "3 deep, not 1"]);
    assert_error(Tensor::zeros([1 << 58, 0])?.to_list::<Vec<Vec<f32>>>(), ErrorKind::Memory, &["to_list"]);
    Ok(())
}
