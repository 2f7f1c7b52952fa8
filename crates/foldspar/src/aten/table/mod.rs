//! The table from PyTorch's operators to tensor methods, a file per family.
//!
//! A row reads `"name.overload other_name" (parameters) => result;`, with no `aten.` and no `.default`.
//!
//! - An operator outside `aten` is written in full, as `library::name.overload`.
//! - Parameters have the schema's names and order. `this` is the schema's `self`.
//! - One with no type is a `Tensor`. `= value` gives a default, and an `Option` needs none.
//! - One that starts with `_` is accepted and has no effect.
//! - `..options` stands for the keywords that describe a new tensor.
//! - A view takes and gives a [`Handle`]. The forms `name_` and `name_copy` are derived, and have no row.

use super::args::{Term, is_same, readers};
use super::handle::Read;
use super::value::Output;
use super::{Args, Handle, Value};
use crate::defaults::default_float;
use crate::ops::*;
use crate::{DType, Device, Error, MemoryFormat, Result, Scalar, Shape, Tensor};

/// One operator, or several that take the same arguments and do the same.
pub(super) struct Row {
    /// Separated by spaces.
    pub names: &'static str,
    parameters: &'static [&'static str],
    has_options: bool,
    run: fn(&Args) -> Result<Value>,
}

const OPTIONS: [&str; 5] = ["dtype", "layout", "device", "pin_memory", "memory_format"];

macro_rules! table {
    ($(
        $names:literal ($($name:ident $(: $type:ty)? $(= $default:expr)?),* $(; ..$options:ident)?)
            => $body:expr;
    )*) => {
        #[allow(non_snake_case)]
        pub(super) static ROWS: &[Row] = &[$(Row {
            names: $names,
            parameters: &[$(schema_name(stringify!($name))),*],
            has_options: !stringify!($($options)?).is_empty(),
            run: |_args| {
                $(let $name = table!(@read _args, $name, [$($type)?] $($default)?);)*
                $(let $options = tensor_options(_args)?;)?
                Output::value($body)
            },
        }),*];
    };
    (@read $args:ident, $name:ident, []) => { table!(@read $args, $name, [Tensor]) };
    (@read $args:ident, $name:ident, [$type:ty]) => {
        $args.get::<$type>(const { schema_name(stringify!($name)) })?
    };
    (@read $args:ident, $name:ident, [$type:ty] $default:expr) => {
        table!(@read $args, $name, [Option<$type>]).unwrap_or($default)
    };
}

mod attention;
mod backward;
mod create;
mod elementwise;
mod fourier;
mod image;
mod indexing;
mod layers;
mod libraries;
mod linalg;
mod metadata;
mod products;
mod reading;
mod reductions;
mod statistics;
mod views;

pub(super) fn rows() -> impl Iterator<Item = &'static Row> {
    [
        attention::ROWS,
        backward::ROWS,
        create::ROWS,
        elementwise::ROWS,
        fourier::ROWS,
        image::ROWS,
        indexing::ROWS,
        layers::ROWS,
        libraries::ROWS,
        linalg::ROWS,
        metadata::ROWS,
        products::ROWS,
        reading::ROWS,
        reductions::ROWS,
        statistics::ROWS,
        views::ROWS,
    ]
    .into_iter()
    .flatten()
}

type Dims = Vec<isize>;

/// The step of a slice, which PyTorch does not let run backward.
struct Step(isize);

readers! {
    Step, "an integer, 1 or more" { step @ Value::Int(1..) => Step(isize::from_value(step)?) }
    u32, "an integer from 0 to 2³² - 1" { Value::Int(number @ 0..=0xffff_ffff) => *number as u32 }
    Shape, "a list of sizes" { sizes @ Value::List(_) => Vec::<usize>::from_value(sizes)?.into() }
    Spatial, "a size or a list of them" {
        sizes @ (Value::List(_) | Value::Int(_)) => Vec::<usize>::from_value(sizes)?.into(),
    }
}

/// The caller puts the operator's name on the error.
fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::value("", message))
}

/// `alpha`, unless multiplying by it would change nothing.
fn factor(alpha: Option<Scalar>) -> Option<Scalar> {
    alpha.filter(|alpha| alpha.to::<crate::Complex64>() != 1.0.into())
}

const fn schema_name(parameter: &'static str) -> &'static str {
    match parameter.as_bytes() {
        b"this" => "self",
        [b'_', ..] => parameter.split_at(1).1,
        _ => parameter,
    }
}

fn tensor_options(args: &Args) -> Result<TensorOptions> {
    let (dtype, device, memory_format) =
        (args.get("dtype")?, args.get("device")?, args.get("memory_format")?);
    Ok(TensorOptions { dtype, device, memory_format, ..TensorOptions::new() })
}

impl Row {
    pub fn is_view(&self) -> bool {
        self.is_among(&[views::ROWS])
    }

    pub fn reads_values(&self) -> bool {
        self.is_among(&[reading::ROWS, libraries::ROWS, linalg::ROWS, statistics::ROWS])
    }

    /// Whether its work is small if the product of the sizes of its tensors, and of any `size`, is.
    pub fn is_bounded(&self) -> bool {
        const OTHERS: &[&str] = &["cat", "stack", "clone", "reshape", "item", "zeros", "ones", "full"];
        self.is_among(&[elementwise::ROWS, products::ROWS, reductions::ROWS])
            || self.names.split(' ').any(|name| OTHERS.contains(&name))
    }

    fn is_among(&self, families: &[&[Row]]) -> bool {
        families.iter().any(|rows| rows.as_ptr_range().contains(&std::ptr::from_ref(self)))
    }

    /// The names of the parameters, in the schema's order.
    pub fn parameters(&self) -> impl Iterator<Item = &'static str> {
        let options = if self.has_options { &OPTIONS[..] } else { &[] };
        self.parameters.iter().chain(options).copied()
    }

    pub fn takes(&self, name: &str) -> bool {
        self.parameters.iter().any(|known| is_same(known, name))
            || self.has_options && OPTIONS.contains(&name)
    }

    pub fn call(&self, args: &Args) -> Result<Value> {
        if let Some((name, _)) = args.values.iter().find(|(name, _)| !self.takes(name)) {
            let known = self.parameters().collect::<Vec<_>>().join(", ");
            return Err(Error::value(args.op, format!("got an argument `{name}`; it takes ({known})")));
        }
        (self.run)(args)
    }
}
