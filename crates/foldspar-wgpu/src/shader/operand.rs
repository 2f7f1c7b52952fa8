//! The functions through which a kernel reads and writes an array, whatever its type and however many buffers it spans.

use foldspar_core::DType;

use super::number::{cast, wrapped};
use super::{Declarations, Number, template};
use crate::job::Outcome;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Operand {
    pub name: &'static str,
    /// The type in memory, and the one that the kernel sees.
    pub stored: DType,
    pub seen: DType,
    /// The number of buffers that it lies in. With none, an element is its own position.
    pub windows: u8,
    pub is_wide: bool,
    pub is_written: bool,
}

impl Operand {
    pub(super) fn declare(&self, known: &mut Declarations, window: usize) -> Outcome {
        let (name, size, seen) = (self.name, self.stored.element_size(), Number::of(self.seen)?);
        let words = if self.is_wide { size } else { size.div_ceil(4) };
        let is_packed = size < 4 && !self.is_wide;
        let cell = if words == 1 { "u32".into() } else { format!("vec{words}<u32>") };
        let is_atomic = is_packed && self.is_written;
        let held = if is_atomic { "atomic<u32>" } else { &cell };
        for at in 0..usize::from(self.windows) {
            let binding = known.bindings + at;
            known.code += &format!(
                "@group(1) @binding({binding}) var<storage, read_write> {name}_buffer{at}: array<{held}>;\n"
            );
        }
        let constants = [
            ("windows", usize::from(self.windows)),
            ("is_split", usize::from(self.windows > 1)),
            ("cells", window / (4 * words)),
            ("bits", 8 * size),
            ("is_narrow", usize::from(size < 4)),
            ("is_half", usize::from(size == 2)),
            ("is_packed", usize::from(is_packed)),
            ("is_atomic", usize::from(is_atomic)),
            ("is_wide", usize::from(self.is_wide)),
            ("is_written", usize::from(self.is_written)),
            ("has_vectors", usize::from(seen.words() == 1)),
        ];
        let text = include_str!("operand.wgsl")
            .replace("DECODED", &cast(&self.decoded("bits")?, self.stored, self.seen)?)
            .replace("ENCODED", &self.encoded(&cast("value", self.seen, self.stored)?)?)
            .replace("ELEMENT", if self.is_wide { "u32" } else { &cell })
            .replace("CELL", &cell)
            .replace("SEEN", seen.wgsl())
            .replace("NAME", name);
        known.code +=
            &template::expand(&text, &constants.map(|(name, value)| (name.to_owned(), value as u32)));
        known.bindings += usize::from(self.windows);
        known.params.extend([format!("{name}_first"), format!("{name}_step")]);
        known.constants.extend([(name.into(), 1), (format!("{name}_is_wide"), self.is_wide.into())]);
        Ok(())
    }

    /// The element in the low end of `bits`.
    fn decoded(&self, bits: &str) -> Outcome<String> {
        Ok(match self.stored {
            DType::F16 => format!("f16_from_bits({bits})"),
            DType::BF16 => format!("f32_from_bits({bits} << 16u)"),
            DType::Bool => wrapped(&format!("i32_from_bits({bits})"), DType::U8),
            dtype => wrapped(&Number::of(dtype)?.with_bits(bits), dtype),
        })
    }

    /// Words whose low end is `value`.
    fn encoded(&self, value: &str) -> Outcome<String> {
        Ok(match self.stored {
            DType::F16 => format!("f16_to_bits({value})"),
            DType::BF16 => format!("bf16_to_bits({value})"),
            DType::Bool => format!("u32({value} != 0)"),
            dtype => Number::of(dtype)?.bits_of(value),
        })
    }
}
