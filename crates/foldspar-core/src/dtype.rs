//! Element types at run time, and PyTorch's rules for mixing them.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, one byte each.
    Bool,
    /// `u8`.
    U8,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// A pair of `f32`: PyTorch's `complex64`.
    C64,
    /// A pair of `f64`: PyTorch's `complex128`.
    C128,
}

/// Families of element types, each of which can stand for the values of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Kind {
    Bool,
    Integer,
    Float,
    Complex,
}

impl Kind {
    /// The family of `dtype`.
    #[inline]
    pub fn of(dtype: DType) -> Kind {
        use DType::*;
        match dtype {
            Bool => Kind::Bool,
            U8 | I8 | I16 | I32 | I64 => Kind::Integer,
            F16 | BF16 | F32 | F64 => Kind::Float,
            C64 | C128 => Kind::Complex,
        }
    }

    /// The type that a plain number of this family gets.
    pub fn default_dtype(self) -> DType {
        match self {
            Kind::Bool => DType::Bool,
            Kind::Integer => DType::I64,
            Kind::Float => DType::F32,
            Kind::Complex => DType::C64,
        }
    }
}

impl DType {
    /// Every element type.
    pub const ALL: &'static [DType] = {
        use DType::*;
        &[Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, C64, C128]
    };

    /// The size of one element in bytes.
    #[inline]
    pub const fn element_size(self) -> usize {
        use DType::*;
        match self {
            Bool | U8 | I8 => 1,
            I16 | F16 | BF16 => 2,
            I32 | F32 => 4,
            I64 | F64 | C64 => 8,
            C128 => 16,
        }
    }

    /// Whether this is a real floating-point type.
    #[inline]
    pub fn is_floating_point(self) -> bool {
        Kind::of(self) == Kind::Float
    }

    /// Whether this is a complex type.
    #[inline]
    pub fn is_complex(self) -> bool {
        Kind::of(self) == Kind::Complex
    }

    /// Whether this is an integer type. `Bool` is not.
    #[inline]
    pub fn is_integer(self) -> bool {
        Kind::of(self) == Kind::Integer
    }

    /// The type of a complex type's parts; any other type is returned as it is.
    pub fn to_real(self) -> DType {
        match self {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            other => other,
        }
    }

    /// The type of an operation between tensors of this type and of `other`, as `torch.promote_types`.
    #[inline]
    pub fn promote(self, other: DType) -> DType {
        use DType::*;
        match (self, other) {
            _ if self == other => self,
            (U8, I8) | (I8, U8) => I16,
            (F16, BF16) | (BF16, F16) => F32,
            (F64, C64) | (C64, F64) => C128,
            _ if self as u8 > other as u8 => self,
            _ => other,
        }
    }

    /// PyTorch's name for this type, such as `float32`.
    pub fn name(self) -> &'static str {
        use DType::*;
        match self {
            Bool => "bool",
            U8 => "uint8",
            I8 => "int8",
            I16 => "int16",
            I32 => "int32",
            I64 => "int64",
            F16 => "float16",
            BF16 => "bfloat16",
            F32 => "float32",
            F64 => "float64",
            C64 => "complex64",
            C128 => "complex128",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@match $dtype, $T, $body,
            Bool bool, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64, F16 $crate::half::f16, BF16 $crate::half::bf16,
            F32 f32, F64 f64, C64 $crate::num_complex::Complex32, C128 $crate::num_complex::Complex64)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($name:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$name => {
                type $T = $type;
                $body
            })*
            #[allow(unreachable_patterns)]
            _ => unreachable!("`with_element` lists every dtype"),
        }
    };
}
