//! An operator of the ATen table as a Python callable.

use std::sync::OnceLock;

use foldspar::aten::Value;
use foldspar::bindings::{self, LINES, Line, Parameter};
use pyo3::exceptions::{PyAttributeError, PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::arguments::{Call, Fit, Named};
use crate::random::Source;
use crate::run::{compute_long, compute_unless};
use crate::tensor::{Tensor, check_viewable, lists};
use crate::{defaults, types};

pyo3::import_exception!(foldspar._types, SchemaError);

/// The operators whose functions and methods take a number wherever their schema has a tensor.
const ARITHMETIC: &[&str] =
    &["add", "sub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "floor_divide", "copy"];

/// The commonest operators that only take views.
const VIEWS: &[&str] =
    &["detach", "expand", "narrow", "permute", "select", "slice", "squeeze", "t", "transpose", "unsqueeze"];

/// Those that loop over rows or steps, beside the ones of `linalg`.
const LONG: &[&str] = &["det", "gru", "inverse", "logdet", "lstm", "pinverse", "slogdet", "svd"];

/// How an operator is spelled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// `foldspar.add(x, y)`
    Function,
    /// `x.add(y)`
    Method,
    /// `foldspar.ops.aten.add.Tensor(x, y)`
    Aten,
}

impl Style {
    fn named(name: &str) -> Style {
        match name {
            "function" => Style::Function,
            "method" => Style::Method,
            _ => Style::Aten,
        }
    }

    fn has(self, line: &Line) -> bool {
        match self {
            Style::Function => line.uses.contains('f'),
            Style::Method => line.uses.contains('m'),
            Style::Aten => true,
        }
    }
}

struct Overload {
    line: Line,
    operator: bindings::Operator,
    parameters: Vec<Parameter>,
    named_tuple: PyOnceLock<Py<PyAny>>,
}

/// One or more overloads of an operator. A call runs the first that its arguments fit.
#[pyclass(frozen, module = "foldspar._native")]
pub struct Operator {
    #[pyo3(get, name = "__name__")]
    pub name: &'static str,
    style: Style,
    is_view: bool,
    /// Whether it may run many kernels, between which Ctrl-C must be heard.
    is_long: bool,
    lines: Vec<Line>,
    /// Parsed at the first call, to keep the import quick.
    overloads: OnceLock<Vec<Overload>>,
}

/// The operators that have a form in `style`.
#[pyfunction]
pub fn operator_names(style: &str) -> Vec<&'static str> {
    let style = Style::named(style);
    LINES
        .iter()
        .filter(|(_, lines)| lines.iter().any(|line| style.has(line)))
        .map(|(name, _)| *name)
        .collect()
}

/// Whether the table has the overload `name`, such as `aten.add.Tensor`, with all these `parameters`.
#[pyfunction]
pub fn has_operator(name: &str, parameters: Vec<String>) -> bool {
    bindings::lookup(name).is_some_and(|operator| parameters.iter().all(|name| operator.takes(name)))
}

#[pymethods]
impl Operator {
    /// The operator as `foldspar.ops.aten` has it.
    #[new]
    #[pyo3(signature = (name, overload = None))]
    fn new(name: &str, overload: Option<&str>) -> PyResult<Operator> {
        Operator::find(name, Style::Aten, overload)
    }

    /// The names of the overloads.
    fn overloads(&self) -> Vec<&'static str> {
        self.lines.iter().map(|line| line.overload).collect()
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, positional) = (args.py(), args.iter().collect::<SmallVec<[_; 4]>>());
        match kwargs {
            Some(kwargs) => self.call_with(py, &positional, kwargs.iter()),
            None => self.call_plain(py, &positional),
        }
    }

    fn __repr__(&self) -> String {
        format!("<operator {}>", self.signatures().join(", "))
    }
}

impl Operator {
    pub fn find(name: &str, style: Style, overload: Option<&str>) -> PyResult<Operator> {
        let is_wanted = |line: &&Line| style.has(line) && overload.is_none_or(|name| name == line.overload);
        let lines: Vec<Line> = LINES.get(name).into_iter().flatten().filter(is_wanted).copied().collect();
        let Some(first) = lines.first() else {
            let overload = overload.map(|name| format!(".{name}")).unwrap_or_default();
            return Err(PyAttributeError::new_err(format!("foldspar has no operator aten.{name}{overload}")));
        };
        let is_view = VIEWS.contains(&name);
        let is_long = name.starts_with("linalg_") || LONG.contains(&name);
        Ok(Operator { name: first.operator, style, is_view, is_long, lines, overloads: OnceLock::new() })
    }

    pub fn signatures(&self) -> Vec<String> {
        self.lines.iter().map(|line| format!("{}({})", line.operator, line.parameters)).collect()
    }

    /// Calls it with no keywords.
    pub fn call_plain<'py>(
        &self,
        py: Python<'py>,
        positional: &[Bound<'py, PyAny>],
    ) -> PyResult<Bound<'py, PyAny>> {
        self.call(py, &Call { positional, keywords: &[], is_method: self.style == Style::Method })
    }

    pub fn call_with<'py>(
        &self,
        py: Python<'py>,
        positional: &[Bound<'py, PyAny>],
        pairs: impl Iterator<Item = (Bound<'py, PyAny>, Bound<'py, PyAny>)>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let pairs: SmallVec<[_; 4]> = pairs.collect();
        let (mut keywords, mut finishing, mut source) = (SmallVec::<[_; 4]>::new(), None, None);
        for (keyword, object) in &pairs {
            match keyword.cast::<PyString>()?.to_str()? {
                "out" | "requires_grad" | "pin_memory" if self.style != Style::Aten => {
                    finishing.get_or_insert_with(|| PyDict::new(py)).set_item(keyword, object)?;
                }
                "generator"
                    if self.is_random() && (object.is_none() || object.is_instance_of::<Source>()) =>
                {
                    source = object.cast::<Source>().ok();
                }
                keyword => keywords.push((keyword, object)),
            }
        }
        let is_method = self.style == Style::Method;
        let call = || self.call(py, &Call { positional, keywords: &keywords, is_method });
        let result = source.map_or_else(call, |source| source.get().lend(py, call))?;
        match finishing {
            Some(options) => {
                py.import("foldspar._creation")?.call_method("finish", (result,), Some(&options))
            }
            None => Ok(result),
        }
    }

    fn is_random(&self) -> bool {
        self.name.starts_with("rand") || self.lines.iter().any(|line| line.parameters.contains("Generator"))
    }

    fn call<'py>(&self, py: Python<'py>, call: &Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
        let mut named = Named::new();
        let overload = self.resolve(call, &mut named)?;
        let is_view = match &named[..] {
            [(_, Value::Tensor(this)), ("size", size)] if self.name == "view" && call.is_method => {
                check_viewable(py, this, size).map(|()| true)?
            }
            _ => self.is_view,
        };
        let work = || match defaults::applied(|| overload.operator.call(&named)) {
            Err(error) if self.style != Style::Aten => Err(error.within(self.name)),
            result => result,
        };
        let result = if self.is_long {
            compute_long(py, work)?
        } else {
            compute_unless(is_view || overload.operator.is_brief(&named), py, work)?
        };
        let Value::List(items) = result else { return object(py, result, call) };
        let items = items.into_iter().map(|item| object(py, item, call)).collect::<PyResult<Vec<_>>>()?;
        match (overload.line.results, self.style) {
            ("[]", Style::Aten) => Ok(PyList::new(py, items)?.into_any()),
            ("[]" | "", _) | (_, Style::Aten) => Ok(PyTuple::new(py, items)?.into_any()),
            (fields, _) => {
                let make = || py.import(types::MODULE)?.call_method1("result_type", (self.name, fields));
                let class = overload.named_tuple.get_or_try_init(py, || make().map(Bound::unbind))?;
                class.bind(py).call1(PyTuple::new(py, items)?)
            }
        }
    }

    /// The overload that `call` fits, whose arguments it leaves in `named`.
    fn resolve(&self, call: &Call<'_, '_>, named: &mut Named) -> PyResult<&Overload> {
        let overloads =
            self.overloads.get_or_init(|| self.lines.iter().flat_map(|line| self.parse(line)).collect());
        for is_exact in [true, false] {
            let fit = if is_exact { Fit::Exact } else { self.loose_fit() };
            for overload in overloads {
                if call.bind(&overload.parameters, fit, named)? {
                    return Ok(overload);
                }
            }
        }
        Err(self.mismatch(call))
    }

    fn loose_fit(&self) -> Fit {
        let is_arithmetic = ARITHMETIC.contains(&self.name.trim_end_matches('_'));
        Fit::Loose { numbers_are_tensors: is_arithmetic || self.style == Style::Aten }
    }

    fn parse(&self, line: &Line) -> Option<Overload> {
        let operator = bindings::lookup(&format!("aten.{}.{}", line.operator, line.overload))?;
        let mut parameters = line.parameters();
        if self.style == Style::Method {
            parameters.sort_by_key(|parameter| parameter.name != "self");
        }
        Some(Overload { line: *line, operator, parameters, named_tuple: PyOnceLock::new() })
    }

    #[cold]
    fn mismatch(&self, call: &Call<'_, '_>) -> PyErr {
        let keywords =
            call.keywords.iter().map(|(keyword, object)| format!("{keyword}={}", class_name(object)));
        let got: Vec<String> = call.positional.iter().map(class_name).chain(keywords).collect();
        let fitting = self.signatures().join("\n * ");
        let message = format!("{}: got ({}); it takes\n * {fitting}", self.name, got.join(", "));
        if self.style == Style::Aten { SchemaError::new_err(message) } else { PyTypeError::new_err(message) }
    }
}

pub fn class_name(object: &Bound<'_, PyAny>) -> String {
    object.get_type().name().map_or_else(|_| "?".into(), |name| name.to_string())
}

/// A result as an object. If it is an argument itself, as after an in-place operator, so is the object.
fn object<'py>(py: Python<'py>, value: Value, call: &Call<'_, 'py>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::None => Ok(py.None().into_bound(py)),
        Value::Tensor(handle) => {
            let mut given = call.positional.iter().chain(call.keywords.iter().map(|(_, object)| *object));
            let is_result = |object: &&Bound<'py, PyAny>| {
                object.cast_exact::<Tensor>().is_ok_and(|tensor| tensor.get().handle.is(&handle))
            };
            match given.find(is_result) {
                Some(argument) => Ok(argument.clone()),
                None => Ok(Bound::new(py, Tensor::from(handle))?.into_any()),
            }
        }
        other => lists::number_object(py, &other)
            .ok_or_else(|| PyRuntimeError::new_err(format!("Python has no object for {other:?}"))),
    }
}
