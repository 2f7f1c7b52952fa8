//! PyTorch's signatures for the operators in the table, by which the bindings match arguments to parameters.
//! `bindings/python/tools/generate.py` writes them to `schemas.txt`.
//!
//! A line is `USES name.overload(parameters) RESULTS`. `USES` has `f` for a function and `m` for a method.
//! `RESULTS` is `[]` for a list, the field names of a named tuple, or nothing.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

/// The lines of each operator, in the order in which calls try them.
pub static LINES: LazyLock<FxHashMap<&str, Vec<Line>>> = LazyLock::new(|| {
    let mut lines = FxHashMap::<_, Vec<_>>::default();
    for line in include_str!("schemas.txt").lines().filter_map(Line::parse) {
        lines.entry(line.operator).or_default().push(line);
    }
    lines
});

#[derive(Clone, Copy)]
pub struct Line {
    pub uses: &'static str,
    pub operator: &'static str,
    pub overload: &'static str,
    pub parameters: &'static str,
    pub results: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Tensor,
    Int,
    Float,
    Bool,
    Scalar,
    Str,
    Dtype,
    Device,
    Layout,
    MemoryFormat,
    /// One that foldspar has no values of, such as a generator.
    Lacking,
}

pub struct Parameter {
    pub name: &'static str,
    pub item: Type,
    /// For a list, how often a lone item is repeated to make one, or 0 if it is not.
    pub list: Option<usize>,
    pub takes_none: bool,
    pub has_default: bool,
    pub is_positional: bool,
}

impl Line {
    fn parse(text: &'static str) -> Option<Line> {
        let (uses, rest) = text.split_once(' ')?;
        let (name, rest) = rest.split_once('(')?;
        let ((operator, overload), (parameters, results)) = (name.split_once('.')?, rest.split_once(')')?);
        Some(Line { uses, operator, overload, parameters, results: results.trim_start() })
    }

    pub fn parameters(&self) -> Vec<Parameter> {
        let (positional, keywords) = self.parameters.split_once('*').unwrap_or((self.parameters, ""));
        let parse = |part: &'static str, is_positional| {
            part.split(", ").filter_map(move |text| Parameter::parse(text, is_positional))
        };
        parse(positional, true).chain(parse(keywords, false)).collect()
    }
}

impl Parameter {
    /// Reads such as `int[2]? stride=None`.
    fn parse(text: &'static str, is_positional: bool) -> Option<Parameter> {
        let (written, rest) = text.split_once(' ')?;
        let length = written.split_once('[').map(|(_, rest)| rest.trim_end_matches([']', '?']));
        let item = match written.split(['[', '?']).next()? {
            "Tensor" => Type::Tensor,
            "int" => Type::Int,
            "float" => Type::Float,
            "bool" => Type::Bool,
            "Scalar" => Type::Scalar,
            "str" => Type::Str,
            "ScalarType" => Type::Dtype,
            "Device" => Type::Device,
            "Layout" => Type::Layout,
            "MemoryFormat" => Type::MemoryFormat,
            _ => Type::Lacking,
        };
        Some(Parameter {
            name: rest.split('=').next()?,
            item,
            list: length.map(|length| length.parse().unwrap_or(0)),
            takes_none: written.contains('?'),
            has_default: rest.contains('='),
            is_positional,
        })
    }

    /// Whether a call may use `keyword` for this parameter. PyTorch takes NumPy's names too.
    pub fn answers_to(&self, keyword: &str) -> bool {
        keyword == self.name
            || matches!((self.name, keyword), ("self", "input") | ("dim", "axis") | ("keepdim", "keepdims"))
            || keyword == "split_size_or_sections" && self.name == "split_size"
    }
}
