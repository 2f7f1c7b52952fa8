//! One notation and one width for all the numbers that a tensor shows.

use crate::{Complex64, Scalar};

pub(super) enum Style {
    /// Bools and integers, and their width.
    Exact(usize),
    Real(Floats),
    /// The real parts, and the imaginary ones.
    Complex(Floats, Floats),
}

impl Style {
    pub fn of(values: &[Scalar], precision: usize, sci_mode: Option<bool>) -> Style {
        let floats = |part: fn(Complex64) -> f64| {
            Floats::of(values.iter().map(|value| part(value.to())), precision, sci_mode)
        };
        match values.first() {
            Some(Scalar::Float(_)) => Style::Real(floats(|z| z.re)),
            Some(Scalar::Complex(_)) => Style::Complex(floats(|z| z.re), floats(|z| z.im)),
            _ => Style::Exact(values.iter().map(|&value| exact(value).len()).max().unwrap_or(1)),
        }
    }

    /// The width that decides how many numbers go on a line.
    pub fn width(&self) -> usize {
        match self {
            Style::Exact(width) => *width,
            Style::Real(floats) => floats.width,
            Style::Complex(real, imaginary) => real.width + imaginary.width + 1,
        }
    }

    pub fn format(&self, value: Scalar) -> String {
        match self {
            Style::Exact(width) => format!("{:>width$}", exact(value)),
            Style::Real(floats) => floats.padded(value.to()),
            Style::Complex(real, imaginary) => {
                let z: Complex64 = value.to();
                let second = imaginary.text(z.im);
                format!("{}{}{second}j", real.padded(z.re), if second.starts_with('-') { "" } else { "+" })
            }
        }
    }
}

fn exact(value: Scalar) -> String {
    match value {
        Scalar::Bool(true) => "True".into(),
        Scalar::Bool(false) => "False".into(),
        _ => value.to_string(),
    }
}

enum Notation {
    Whole,
    Fixed(usize),
    Scientific(usize),
}

pub(super) struct Floats {
    notation: Notation,
    width: usize,
}

impl Floats {
    /// Zeros, infinities and NaN have no say in the notation or the width.
    fn of(values: impl Iterator<Item = f64> + Clone, precision: usize, sci_mode: Option<bool>) -> Floats {
        let telling = values.filter(|value| value.is_finite() && *value != 0.0);
        let sizes = telling.clone().map(f64::abs);
        let range = sizes.clone().reduce(f64::min).zip(sizes.reduce(f64::max));
        let is_wide = |(low, high): (f64, f64)| high / low > 1000.0 || high > 1e8 || low < 1e-4;
        let notation = if range.is_some_and(|range| sci_mode.unwrap_or(is_wide(range))) {
            Notation::Scientific(precision)
        } else if telling.clone().all(|value| value.fract() == 0.0) {
            Notation::Whole
        } else {
            Notation::Fixed(precision)
        };
        let floats = Floats { notation, width: 1 };
        Floats { width: telling.map(|value| floats.text(value).len()).max().unwrap_or(1), ..floats }
    }

    fn padded(&self, value: f64) -> String {
        format!("{:>1$}", self.text(value), self.width)
    }

    fn text(&self, value: f64) -> String {
        match self.notation {
            _ if !value.is_finite() => value.to_string().to_lowercase(),
            Notation::Whole => format!("{value:.0}."),
            Notation::Fixed(precision) => format!("{value:.precision$}"),
            Notation::Scientific(precision) => {
                // Python gives the exponent a sign and at least two digits.
                let text = format!("{value:.precision$e}");
                let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
                let (sign, exponent) = exponent.strip_prefix('-').map_or(('+', exponent), |size| ('-', size));
                format!("{digits}e{sign}{exponent:0>2}")
            }
        }
    }
}
