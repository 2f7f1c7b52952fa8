//! Matches the arguments of a Python call to the parameters of one overload.

use foldspar::aten::Value;
use foldspar::bindings::{Parameter, Type};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::tensor::Tensor;
use crate::types;

pub type Named = SmallVec<[(&'static str, Value); 4]>;

/// How far an argument may be converted. Every overload is tried exactly before any is tried loosely.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Exact,
    /// A 0-dim tensor may be a number, another library's tensor a tensor, and perhaps a number a tensor.
    Loose {
        numbers_are_tensors: bool,
    },
}

pub struct Call<'a, 'py> {
    pub positional: &'a [Bound<'py, PyAny>],
    pub keywords: &'a [(&'a str, &'a Bound<'py, PyAny>)],
    /// Whether the first argument is `self`, wherever the schema has that.
    pub is_method: bool,
}

impl Call<'_, '_> {
    /// Whether the arguments fit. If so, `named` has their values. A method's `parameters` have `self` first.
    pub fn bind(&self, parameters: &[Parameter], fit: Fit, named: &mut Named) -> PyResult<bool> {
        let places = parameters.iter().take_while(|parameter| parameter.is_positional).count();
        let (spread, mut keywords_used) = (self.spread_list(&parameters[..places]), 0);
        named.clear();
        if self.positional.len() > places && spread.is_none() {
            return Ok(false);
        }
        for (at, parameter) in parameters.iter().enumerate() {
            if at >= self.positional.len() && keywords_used == self.keywords.len() {
                return Ok(parameters[at..].iter().all(|parameter| parameter.has_default));
            }
            let keyword = || self.keywords.iter().find(|(keyword, _)| parameter.answers_to(keyword));
            let value = if spread == Some(at) {
                let mut values = Vec::with_capacity(self.positional.len() - at);
                let fits = fill(&mut values, self.positional[at..].iter().cloned(), parameter, fit)?;
                named.push((parameter.name, Value::List(values)));
                if fits { continue } else { None }
            } else if let Some(object) = self.positional.get(at).filter(|_| at < places) {
                let push = |value| named.push((parameter.name, value));
                if parameter.list.is_none() && if_usual(object, parameter.item, push) {
                    continue;
                }
                read(object, parameter, fit)?
            } else if let Some((_, object)) = keyword() {
                keywords_used += 1;
                read(object, parameter, fit)?
            } else if parameter.has_default {
                continue;
            } else {
                None
            };
            let Some(value) = value else { return Ok(false) };
            named.push((parameter.name, value));
        }
        Ok(keywords_used == self.keywords.len())
    }

    /// The place of a list of integers whose items are given one by one, as in `x.view(2, 3)`.
    fn spread_list(&self, positional: &[Parameter]) -> Option<usize> {
        let at = usize::from(self.is_method);
        let [only] = positional.get(at..)? else { return None };
        let is_spread =
            only.item == Type::Int && only.list.is_some() && !is_sequence(self.positional.get(at)?);
        is_spread.then_some(at)
    }
}

pub fn is_sequence(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyTuple>() || object.is_instance_of::<PyList>()
}

fn read(object: &Bound<'_, PyAny>, parameter: &Parameter, fit: Fit) -> PyResult<Option<Value>> {
    match parameter.list {
        _ if object.is_none() => Ok(parameter.takes_none.then_some(Value::None)),
        None => item(object, parameter.item, fit),
        Some(length) => match (object.cast::<PyTuple>(), object.cast::<PyList>()) {
            (Ok(items), _) => list(items.iter(), parameter, fit),
            (_, Ok(items)) => list(items.iter(), parameter, fit),
            _ if length == 0 => Ok(None),
            _ => Ok(item(object, parameter.item, fit)?.map(|value| Value::List(vec![value; length]))),
        },
    }
}

fn list<'py>(
    objects: impl Iterator<Item = Bound<'py, PyAny>>,
    parameter: &Parameter,
    fit: Fit,
) -> PyResult<Option<Value>> {
    let mut values = Vec::with_capacity(objects.size_hint().0);
    Ok(fill(&mut values, objects, parameter, fit)?.then_some(Value::List(values)))
}

/// Whether `objects` are items of the list `parameter`. If so, they have been added to `values`.
#[inline(always)]
fn fill<'py>(
    values: &mut Vec<Value>,
    objects: impl Iterator<Item = Bound<'py, PyAny>>,
    parameter: &Parameter,
    fit: Fit,
) -> PyResult<bool> {
    let takes_none = parameter.takes_none && parameter.item == Type::Tensor;
    for object in objects {
        if if_usual(&object, parameter.item, |value| values.push(value)) {
            continue;
        }
        let is_none = takes_none && object.is_none();
        let value = if is_none { Some(Value::None) } else { item(&object, parameter.item, fit)? };
        let Some(value) = value else { return Ok(false) };
        values.push(value);
    }
    Ok(true)
}

/// Gives `take` a plain tensor or integer that is `wanted`, and tells whether it did. The value is then built in its
/// place: to pass it out of [`item`] stalls on each copy, for up to a tenth of a small operation.
#[inline(always)]
fn if_usual(object: &Bound<'_, PyAny>, wanted: Type, take: impl FnOnce(Value)) -> bool {
    match wanted {
        Type::Tensor => object.cast_exact::<Tensor>().map(|tensor| take(tensor.get().value())).is_ok(),
        Type::Int if object.is_exact_instance_of::<PyInt>() => {
            object.extract().map(|int| take(Value::Int(int))).is_ok()
        }
        _ => false,
    }
}

pub fn item(object: &Bound<'_, PyAny>, wanted: Type, fit: Fit) -> PyResult<Option<Value>> {
    let is_loose = fit != Fit::Exact;
    Ok(match wanted {
        Type::Tensor => match object.cast_exact::<Tensor>() {
            Ok(tensor) => Some(tensor.get().value()),
            Err(_) if fit == (Fit::Loose { numbers_are_tensors: true }) => operand(object)?,
            Err(_) if is_loose => borrowed(object)?,
            Err(_) => None,
        },
        Type::Scalar if !is_loose && object.is_exact_instance_of::<Tensor>() => None,
        Type::Int | Type::Float | Type::Bool | Type::Scalar => {
            let mut number = types::number(object)?;
            if number.is_none() && is_loose {
                number = types::wrapped_number(object)?;
            }
            number.filter(|number| {
                matches!(
                    (wanted, number),
                    (Type::Scalar, _)
                        | (Type::Bool, Value::Bool(_))
                        | (Type::Int, Value::Int(_))
                        | (Type::Float, Value::Bool(_) | Value::Int(_) | Value::Float(_))
                ) || is_loose && matches!((wanted, number), (Type::Bool, Value::Int(0 | 1)))
            })
        }
        Type::Str if object.is_instance_of::<PyString>() => Some(Value::Str(object.extract()?)),
        Type::Dtype => types::dtype(object)?.map(Value::DType),
        Type::Device => types::device(object)?.map(Value::Device),
        Type::Layout => types::layout(object)?,
        Type::MemoryFormat => types::memory_format(object)?,
        Type::Str | Type::Lacking => None,
    })
}

/// A tensor of any library, or a number.
pub fn operand(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    if let Ok(tensor) = object.cast_exact::<Tensor>() {
        return Ok(Some(tensor.get().value()));
    }
    if let Some(number) = types::number(object)? {
        return Ok(Some(number));
    }
    borrowed(object)?.map_or_else(|| types::wrapped_number(object), |tensor| Ok(Some(tensor)))
}

/// Another library's tensor.
pub fn borrowed(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    let py = object.py();
    if !object.hasattr(intern!(py, "__dlpack__"))? {
        return Ok(None);
    }
    let tensor = py.import("foldspar._exchange")?.call_method1("from_dlpack", (object,))?;
    Ok(Some(tensor.cast::<Tensor>()?.get().value()))
}
