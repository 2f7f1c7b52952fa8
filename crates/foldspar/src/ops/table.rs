//! Declares elementwise methods as rows of a table.

/// Each row is `name & name_ (operands): Typing = formula;`. The form that writes in place is optional.
macro_rules! formulas {
    ($($(#[$doc:meta])* $name:ident $(& $in_place:ident)? ($($operand:ident),*): $typing:ident = $program:expr;)*) => {
        #[foldspar_macros::chain]
        impl Tensor {
            $($(#[$doc])*
            pub fn $name(&self $(, $operand: impl $crate::Operand)*) -> Result<Tensor> {
                self.map(stringify!($name), super::Typing::$typing, $program, &[$(&$operand),*])
            })*
        }

        impl Tensor {
            $(formulas!(@in_place [$($in_place)?] $name ($($operand),*) $typing $program);)*
        }
    };
    (@in_place [] $($rest:tt)*) => {};
    (@in_place [$in_place:ident] $name:ident ($($operand:ident),*) $typing:ident $program:expr) => {
        #[doc = concat!("[`Tensor::", stringify!($name), "`] in place.")]
        pub fn $in_place(&mut self $(, $operand: impl $crate::Operand)*) -> Result<()> {
            self.map_(stringify!($in_place), super::Typing::$typing, $program, &[$(&$operand),*])
        }
    };
}
