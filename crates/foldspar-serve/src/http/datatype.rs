//! The protocol's names for element types.

use foldspar::DType;

/// The protocol has no complex types, so their names are foldspar's.
pub(super) fn name(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "BOOL",
        DType::U8 => "UINT8",
        DType::I8 => "INT8",
        DType::I16 => "INT16",
        DType::I32 => "INT32",
        DType::I64 => "INT64",
        DType::F16 => "FP16",
        DType::BF16 => "BF16",
        DType::F32 => "FP32",
        DType::F64 => "FP64",
        DType::C64 => "COMPLEX64",
        DType::C128 => "COMPLEX128",
        other => other.name(),
    }
}
