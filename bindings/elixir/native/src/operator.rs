//! Calls an operator of the ATen table, choosing the overload that the arguments fit.

use std::collections::HashMap;
use std::sync::LazyLock;

use foldspar::aten::Value;
use foldspar::bindings::{self, LINES, Line, Parameter, Type};
use foldspar::{Error, Result, Scalar, TensorLayout};
use rustler::types::atom::nil;
use rustler::{Encoder, Env, NifResult, Term};

use crate::run::{dirty, quick};
use crate::{tensor, terms};

const MAX_ARGUMENTS: usize = 64;

/// The most items in all the lists among the arguments.
pub const MAX_ITEMS: usize = 1 << 20;

struct Overload {
    line: Line,
    operator: bindings::Operator,
    parameters: Vec<Parameter>,
}

static OVERLOADS: LazyLock<HashMap<&str, Vec<Overload>>> = LazyLock::new(|| {
    let parse = |line: &Line| {
        let operator = bindings::lookup(&format!("aten.{}.{}", line.operator, line.overload))?;
        Some(Overload { line: *line, operator, parameters: line.parameters() })
    };
    LINES.iter().map(|(name, lines)| (*name, lines.iter().filter_map(parse).collect())).collect()
});

struct Call {
    positional: Vec<Value>,
    keywords: Vec<(String, Value)>,
}

/// `name` is such as `add`, `add.Tensor`, or another library's `torchvision.nms.default`.
#[rustler::nif(schedule = "DirtyCpu")]
fn call<'a>(env: Env<'a>, name: Term<'a>, positional: Term<'a>, keywords: Term<'a>) -> NifResult<Term<'a>> {
    let name = quick("op", || terms::text(name))?;
    dirty(env, &name, || {
        let (positional, keywords) =
            (terms::list(positional, MAX_ARGUMENTS)?, terms::pairs(keywords, MAX_ARGUMENTS)?);
        terms::check_total(
            positional.iter().chain(keywords.iter().map(|(_, term)| term)).copied(),
            MAX_ITEMS,
        )?;
        let call = Call {
            positional: positional.into_iter().map(argument).collect::<Result<_>>()?,
            keywords: keywords
                .into_iter()
                .map(|(key, term)| Ok((key, argument(term)?)))
                .collect::<Result<_>>()?,
        };
        let (result, gives_list) = call.run(name.strip_prefix("aten.").unwrap_or(&name))?;
        match result {
            Value::List(items) if !gives_list => Ok(terms::tuple(env, results(env, items)?)),
            other => result_term(env, other),
        }
    })
}

impl Call {
    /// The result, and whether several are a list and not a tuple.
    fn run(mut self, name: &str) -> Result<(Value, bool)> {
        let (operator, wanted) =
            name.split_once('.').map_or((name, None), |(op, overload)| (op, Some(overload)));
        let all = OVERLOADS.get(operator).into_iter().flatten();
        let overloads: Vec<&Overload> =
            all.filter(|it| wanted.is_none_or(|name| name == it.line.overload)).collect();
        if overloads.is_empty() {
            return Ok((self.run_without_schema(name)?, false));
        }
        loop {
            // A number stands for a tensor only if no overload takes it as it is.
            let mut attempts =
                [false, true].into_iter().flat_map(|is_loose| overloads.iter().map(move |it| (it, is_loose)));
            if let Some((overload, named)) =
                attempts.find_map(|(it, is_loose)| Some((it, self.bind(&it.parameters, is_loose)?)))
            {
                return Ok((overload.operator.call(&named)?, overload.line.results == "[]"));
            }
            // An empty list at the end may be an empty keyword list.
            if self.positional.pop_if(|last| matches!(last, Value::List(items) if items.is_empty())).is_none()
            {
                return Err(self.mismatch(&overloads));
            }
        }
    }

    fn run_without_schema(self, name: &str) -> Result<Value> {
        let operator = bindings::lookup(name).ok_or_else(|| Error::value("", "there is no such operator"))?;
        if !self.positional.is_empty() || !self.keywords.iter().all(|(key, _)| operator.takes(key)) {
            return Err(Error::value("", "it takes its arguments as keywords, named as in its schema"));
        }
        operator.call(&self.keywords.iter().map(|(key, value)| (&key[..], value.clone())).collect::<Vec<_>>())
    }

    /// The values by name, unless they do not fit.
    fn bind(&self, parameters: &[Parameter], is_loose: bool) -> Option<Vec<(&'static str, Value)>> {
        let (mut named, mut positional) = (Vec::new(), self.positional.iter());
        for parameter in parameters {
            let keyword =
                || self.keywords.iter().find(|(key, _)| parameter.answers_to(key)).map(|(_, value)| value);
            match parameter.is_positional.then(|| positional.next()).flatten().or_else(keyword) {
                Some(value) => named.push((parameter.name, fitted(value, parameter, is_loose)?)),
                None if parameter.has_default => {}
                None => return None,
            }
        }
        (named.len() == self.positional.len() + self.keywords.len()).then_some(named)
    }

    fn mismatch(&self, overloads: &[&Overload]) -> Error {
        let keywords = self.keywords.iter().map(|(key, value)| format!("{key}: {}", described(value)));
        let got: Vec<String> = self.positional.iter().map(described).chain(keywords).collect();
        let fitting: String =
            overloads.iter().map(|it| format!("\n * {}({})", it.line.operator, it.line.parameters)).collect();
        Error::value("", format!("got ({}); it takes{fitting}", got.join(", ")))
    }
}

fn described(value: &Value) -> String {
    match value {
        Value::None => "nil".into(),
        Value::Tensor(_) => "Tensor".into(),
        Value::List(items) => format!("a list of {}", items.len()),
        Value::Bool(value) => value.to_string(),
        Value::Int(value) => value.to_string(),
        Value::Float(value) => format!("{value:?}"),
        Value::Str(text) => format!("{text:?}"),
        other => format!("{other:?}"),
    }
}

fn fitted(value: &Value, parameter: &Parameter, is_loose: bool) -> Option<Value> {
    let item = |value: &Value| match (value, parameter.item) {
        (Value::None, Type::Tensor) if parameter.takes_none => Some(Value::None),
        (Value::Str(name), Type::Device) => terms::device_named(name).ok().map(Value::Device),
        (Value::Str(name), Type::Dtype) => terms::dtype_named(name).map(Value::DType),
        (Value::Str(name), Type::MemoryFormat) => terms::format_named(name).map(Value::MemoryFormat),
        (Value::Str(name), Type::Layout) if name == "strided" => Some(Value::Layout(TensorLayout::Strided)),
        (Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::Complex(_), Type::Tensor) if is_loose => {
            Some(value.clone())
        }
        (Value::Bool(_) | Value::Int(_) | Value::Float(_) | Value::Complex(_), Type::Scalar)
        | (Value::Int(_) | Value::Float(_), Type::Float)
        | (Value::Tensor(_), Type::Tensor)
        | (Value::Int(_), Type::Int)
        | (Value::Bool(_), Type::Bool)
        | (Value::Str(_), Type::Str)
        | (Value::Device(_), Type::Device) => Some(value.clone()),
        _ => None,
    };
    match (value, parameter.list) {
        (Value::None, _) => parameter.takes_none.then_some(Value::None),
        (_, None) => item(value),
        (Value::List(items), Some(_)) => items.iter().map(item).collect::<Option<_>>().map(Value::List),
        (_, Some(0)) if parameter.item != Type::Int || !is_loose => None,
        (_, Some(length)) => item(value).map(|value| Value::List(vec![value; length.max(1)])),
    }
}

fn argument(term: Term<'_>) -> Result<Value> {
    if term
        .decode::<(Term<'_>, usize)>()
        .is_ok_and(|(kind, _)| kind.is_atom() && terms::number(kind).is_none())
    {
        return terms::device(term).map(Value::Device);
    }
    if term.is_list() || term.is_tuple() {
        // Each is a copy, which no memory limit counts.
        let mut strings = 0;
        let item = |item| {
            let value = single(item)?;
            strings += usize::from(matches!(value, Value::Str(_)));
            if strings > 64 { Err(Error::value("", "a list may hold 64 strings at most")) } else { Ok(value) }
        };
        return terms::items(term, MAX_ITEMS)?.into_iter().map(item).collect::<Result<_>>().map(Value::List);
    }
    single(term)
}

/// An atom is read as its name. What that stands for depends on the parameter.
fn single(term: Term<'_>) -> Result<Value> {
    if let Ok(tensor) = tensor::read(term) {
        return Ok(tensor.into());
    }
    let text = || if nil() == term { Some(Value::None) } else { terms::text(term).ok().map(Value::Str) };
    let wanted = "a tensor, a number, an atom, a string, or a flat list of those";
    terms::number(term).map(Value::from).or_else(text).ok_or_else(|| terms::mismatch(term, wanted))
}

fn results(env: Env<'_>, values: Vec<Value>) -> Result<Vec<Term<'_>>> {
    values.into_iter().map(|value| result_term(env, value)).collect()
}

fn result_term(env: Env<'_>, value: Value) -> Result<Term<'_>> {
    let number = match value {
        Value::Bool(value) => Scalar::Bool(value),
        Value::Int(value) => Scalar::Int(value),
        Value::Float(value) => Scalar::Float(value),
        Value::Complex(value) => Scalar::Complex(value),
        Value::None => return Ok(nil().encode(env)),
        Value::DType(dtype) => return Ok(terms::atom(env, dtype.name())),
        Value::Tensor(handle) => return Ok(tensor::term(env, handle.get()?)),
        Value::List(items) => return Ok(results(env, items)?.encode(env)),
        other => return Err(Error::value("", format!("Elixir has no term for {other:?}"))),
    };
    Ok(terms::number_term(env, number))
}
