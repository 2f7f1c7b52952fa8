//! Tensors as text, character for character as PyTorch prints them.

mod grad_fn;
mod numbers;

use std::fmt;
use std::sync::Mutex;

use foldspar_core::Layout;
use numbers::Style;

use super::Data;
use crate::defaults::{default_dtype, default_float};
use crate::threads::lock;
use crate::{Result, Scalar, Tensor};

const PREFIX: &str = "tensor(";

options! {
    /// How tensors are printed, as `torch.set_printoptions`. The precision of a format string, as in `{:.2}`,
    /// overrides the one here.
    ///
    /// ```
    /// use foldspar::{PrintOptions, Tensor};
    ///
    /// let x = Tensor::new([3], [0.5, 1.25, -2.])?;
    /// assert_eq!(x.to_string(), "tensor([ 0.5000,  1.2500, -2.0000])");
    /// assert_eq!(x.display_with(PrintOptions::short()).to_string(), "tensor([ 0.50,  1.25, -2.00])");
    /// # Ok::<(), foldspar::Error>(())
    /// ```
    pub struct PrintOptions {
        /// The digits after the point, 4 by default and at most 1,100, by which every f64 has ended.
        precision: usize = 4,
        /// A tensor with more elements than this is summarised. It is 1,000 by default.
        threshold: usize = 1000,
        /// The items that a summary shows at each end of a dimension, 3 by default.
        edge_items: usize = 3,
        /// The characters in a line, 80 by default.
        line_width: usize = 80,
        /// Whether to use scientific notation. By default the values decide.
        sci_mode: Option<bool> = None,
    }
}

impl PrintOptions {
    /// PyTorch's `short` profile: two digits, and two items at each end.
    pub fn short() -> PrintOptions {
        PrintOptions::new().precision(2).edge_items(2)
    }

    /// PyTorch's `full` profile, which never summarises.
    pub fn full() -> PrintOptions {
        PrintOptions::new().threshold(usize::MAX)
    }
}

static OPTIONS: Mutex<Option<PrintOptions>> = Mutex::new(None);

/// Sets how every thread prints tensors. For one tensor, use [`Tensor::display_with`].
pub fn set_print_options(options: PrintOptions) {
    *lock(&OPTIONS) = Some(options);
}

/// How tensors are printed now.
pub fn print_options() -> PrintOptions {
    lock(&OPTIONS).clone().unwrap_or_default()
}

impl Tensor {
    /// PyTorch's name for the node that made this tensor, unless it is a leaf.
    pub(crate) fn grad_fn(&self) -> Option<String> {
        self.edge.as_ref()?.origin().map(|(op, rule)| grad_fn::name(op, rule, self.dim()))
    }

    /// This tensor, to print with `options` in place of the process's.
    pub fn display_with(&self, options: PrintOptions) -> impl fmt::Display {
        Printer { tensor: self, options }
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display_with(print_options()).fmt(f)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// `sizes` as Python writes a tuple.
pub(crate) fn tuple(sizes: &[usize]) -> String {
    let items: Vec<String> = sizes.iter().map(usize::to_string).collect();
    format!("({}{})", items.join(", "), if sizes.len() == 1 { "," } else { "" })
}

struct Printer<'a> {
    tensor: &'a Tensor,
    options: PrintOptions,
}

impl fmt::Display for Printer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let precision = f.precision().unwrap_or(self.options.precision).min(1100);
        // `fmt::Error` would make `to_string` panic.
        let body = self.body(precision).unwrap_or_else(|error| format!("<{}>", error.message()));
        let mut text = format!("{PREFIX}{body}");
        // PyTorch counts two characters more than the last line has.
        let mut column = text.len() - text.rfind('\n').map_or(0, |at| at + 1) + 2;
        for suffix in self.suffixes() {
            if column + suffix.len() + 2 > self.options.line_width {
                text += &format!(",\n{:1$}{suffix}", "", PREFIX.len());
                column = PREFIX.len() + suffix.len();
            } else {
                text += &format!(", {suffix}");
                column += suffix.len() + 2;
            }
        }
        write!(f, "{text})")
    }
}

impl Printer<'_> {
    fn body(&self, precision: usize) -> Result<String> {
        if self.tensor.numel() == 0 {
            return Ok("[]".into());
        }
        if self.tensor.is_placeholder() {
            return Ok(format!("<traced>, size={}", tuple(self.tensor.shape())));
        }
        let values = self.shown().scalars()?;
        let style = Style::of(&values, precision, self.options.sci_mode);
        Ok(self.block(0, &values, &style))
    }

    /// Whether a summary leaves out the middle of a dimension of `size`.
    fn cuts(&self, size: usize) -> bool {
        self.tensor.numel() > self.options.threshold && size > self.options.edge_items.saturating_mul(2)
    }

    /// A view of just the elements that are printed. A cut dimension becomes two: which end, and where in it.
    fn shown(&self) -> Tensor {
        let (data, edge) = (&*self.tensor.data, self.options.edge_items);
        let mut dims = Vec::new();
        for (&size, &stride) in data.layout.shape.iter().zip(&data.layout.strides) {
            match self.cuts(size) {
                true if edge == 0 => dims.push((0, 0)),
                true => dims.extend([(2, (size - edge) as isize * stride), (edge, stride)]),
                false => dims.push((size, stride)),
            }
        }
        let (sizes, strides): (Vec<usize>, _) = dims.into_iter().filter(|&(size, _)| size != 1).unzip();
        let layout = Layout { shape: sizes.into(), strides, offset: data.layout.offset };
        Tensor { data: Data { layout, ..data.clone() }.into(), edge: None }
    }

    /// The text of `values`, which are those shown of the dimensions from `axis` on.
    fn block(&self, axis: usize, values: &[Scalar], style: &Style) -> String {
        let Some(&size) = self.tensor.shape().get(axis) else { return style.format(values[0]) };
        let (edge, inner) = (self.options.edge_items, self.tensor.dim() - axis - 1);
        let count = if self.cuts(size) { 2 * edge } else { size };
        if count == 0 {
            return "[...]".into();
        }
        let mut items: Vec<String> =
            values.chunks(values.len() / count).map(|part| self.block(axis + 1, part, style)).collect();
        if self.cuts(size) {
            items.insert(edge, if inner == 0 { " ..." } else { "..." }.into());
        }
        let indent = PREFIX.len() + axis;
        let per_line =
            if inner == 0 { self.options.line_width.saturating_sub(indent) / (style.width() + 2) } else { 1 };
        let lines: Vec<String> = items.chunks(per_line.max(1)).map(|line| line.join(", ")).collect();
        format!("[{}]", lines.join(&format!(",{}{}", "\n".repeat(inner.max(1)), " ".repeat(indent + 1))))
    }

    fn suffixes(&self) -> impl Iterator<Item = String> {
        let (tensor, dtype) = (self.tensor, self.tensor.dtype());
        let (shows_size, shows_dtype) = match tensor.numel() {
            0 => (tensor.dim() != 1, dtype != default_float()),
            _ => (self.options.edge_items == 0, dtype != default_dtype(foldspar_core::Kind::of(dtype))),
        };
        let history = tensor.requires_grad().then(|| match tensor.grad_fn() {
            Some(name) => format!("grad_fn=<{name}>"),
            None => "requires_grad=True".into(),
        });
        let size = shows_size.then(|| format!("size={}", tuple(tensor.shape())));
        let device = (!tensor.device().is_cpu()).then(|| format!("device='{}'", tensor.device()));
        [device, size, shows_dtype.then(|| format!("dtype=torch.{dtype}")), history].into_iter().flatten()
    }
}
