//! The types that shaders compute in.

use foldspar_core::{DType, Scalar, num_complex};
use smallvec::{SmallVec, smallvec};

use crate::job::{Failure, Outcome};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Number {
    /// Also for the half types.
    F32,
    F64,
    /// Also for narrower integers, and bool.
    I32,
    /// Two words, since many adapters have no such type.
    I64,
    /// Sixteen bytes that can only be moved.
    Bits,
}

impl Number {
    pub fn of(dtype: DType) -> Outcome<Number> {
        Ok(match dtype {
            DType::F16 | DType::BF16 | DType::F32 => Number::F32,
            DType::F64 => Number::F64,
            DType::Bool | DType::U8 | DType::I8 | DType::I16 | DType::I32 => Number::I32,
            DType::I64 => Number::I64,
            DType::C128 => Number::Bits,
            _ => return Err(Failure::Lacking),
        })
    }

    /// The type that holds it without rounding.
    pub fn dtype(self) -> DType {
        match self {
            Number::F32 => DType::F32,
            Number::F64 => DType::F64,
            Number::I32 => DType::I32,
            Number::I64 => DType::I64,
            Number::Bits => DType::C128,
        }
    }

    /// Its name in the library's functions.
    pub fn name(self) -> &'static str {
        ["f32", "f64", "i32", "i64", "bits"][self as usize]
    }

    pub fn wgsl(self) -> &'static str {
        ["f32", "f64", "i32", "vec2<u32>", "vec4<u32>"][self as usize]
    }

    pub fn words(self) -> usize {
        self.dtype().element_size() / 4
    }

    /// The number whose words are the expression `bits`.
    pub fn with_bits(self, bits: &str) -> String {
        if matches!(self, Number::I64 | Number::Bits) {
            bits.into()
        } else {
            format!("{}_from_bits({bits})", self.name())
        }
    }

    /// The words of the expression `value`.
    pub fn bits_of(self, value: &str) -> String {
        if matches!(self, Number::I64 | Number::Bits) {
            value.into()
        } else {
            format!("{}_to_bits({value})", self.name())
        }
    }
}

/// The two words of `bits`, the low one first.
pub fn halves(bits: u64) -> [u32; 2] {
    [bits as u32, (bits >> 32) as u32]
}

/// The words of `value` in the type that `dtype` is computed in.
pub fn words_of(value: Scalar, dtype: DType) -> SmallVec<[u32; 4]> {
    match Number::of(dtype) {
        Ok(Number::F32) => smallvec![value.to::<f32>().to_bits()],
        Ok(Number::F64) => halves(value.to::<f64>().to_bits())[..].into(),
        Ok(Number::I32) => smallvec![value.rounded_to(dtype).to::<i32>() as u32],
        Ok(Number::I64) => halves(value.to::<i64>() as u64)[..].into(),
        Ok(Number::Bits) | Err(_) => {
            let num_complex::Complex64 { re, im } = value.to();
            [re, im].into_iter().flat_map(|part| halves(part.to_bits())).collect()
        }
    }
}

/// The expression `value`, of the number of `from`, cast as PyTorch does and in the number of `to`.
pub fn cast(value: &str, from: DType, to: DType) -> Outcome<String> {
    let (source, target) = (Number::of(from)?, Number::of(to)?);
    Ok(match to {
        _ if from == to => value.into(),
        _ if source == Number::Bits || target == Number::Bits => return Err(Failure::Lacking),
        DType::Bool => format!("i32({}_is_nonzero({value}))", source.name()),
        _ if source == target => wrapped(value, to),
        _ => wrapped(&format!("{}_from_{}({value})", target.name(), source.name()), to),
    })
}

/// The expression `value`, cut to the range of `dtype` if that is narrower than an i32.
pub fn wrapped(value: &str, dtype: DType) -> String {
    match dtype {
        DType::Bool => format!("i32({value} != 0)"),
        DType::U8 => format!("({value} & 255)"),
        DType::I8 => format!("extractBits({value}, 0u, 8u)"),
        DType::I16 => format!("extractBits({value}, 0u, 16u)"),
        _ => value.into(),
    }
}
