//! Walks a pickle's dicts and lists, and gives each tensor and plain value its dotted name.

use std::collections::HashMap;

use serde_json::json;

use super::names::{Meaning, meaning};
use super::pickle::{Id, Object, Pickle, Value};
use super::tensors::{self, Storages};
use crate::io::load::LONE;
use crate::io::{MAX_HEADER, StateDict, concerning, malformed, quoted};
use crate::{Result, Scalar, Tensor};

const MAX_DEPTH: usize = 64;

/// What a visit costs beyond the bytes of its name and text, for its place in the result.
const VISIT_COST: usize = 32;

pub(super) fn flatten<'a>(pickle: &Pickle<'a>, storages: Storages<'a>) -> Result<StateDict> {
    // A pickle can name one list twice, and that list another twice, so its size does not bound the walk's.
    let budget = (pickle.values().count() * 1024 + pickle.len * 16).clamp(1 << 22, 4 * MAX_HEADER);
    let mut walk = Walk { pickle, storages, built: HashMap::new(), state: StateDict::new(), budget };
    walk.visit(pickle.root, "", 0)?;
    Ok(walk.state)
}

struct Walk<'a, 'p> {
    pickle: &'p Pickle<'a>,
    storages: Storages<'a>,
    /// Each tensor or array by its arguments and state, so that one which appears often is made once.
    built: HashMap<(Id, Option<Id>), Tensor>,
    state: StateDict,
    /// The bytes that the result may still take.
    budget: usize,
}

impl Walk<'_, '_> {
    fn visit(&mut self, id: Id, name: &str, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(malformed!(
                "{} is nested deeper than the limit of {MAX_DEPTH}, or holds itself",
                quoted(name)
            ));
        }
        self.spend(VISIT_COST + name.len())?;
        match self.pickle.get(id) {
            Value::Text(text) => self.note(name, text.to_string()),
            Value::List(items) => self.list(items, name, depth),
            Value::Dict(entries) => self.entries(entries, name, depth),
            Value::Object(object) => self.object(object, name, depth),
            Value::Global(module, global) => self.note(name, format!("{module}.{global}")),
            value => plain(value).map_or(Ok(()), |text| self.note(name, text)),
        }
    }

    fn list(&mut self, items: &[Id], name: &str, depth: usize) -> Result<()> {
        let mut texts = Vec::new();
        for text in items.iter().map_while(|&item| plain(self.pickle.get(item))) {
            self.spend(text.len())?;
            texts.push(text);
        }
        if texts.len() == items.len() {
            return self.note(name, format!("[{}]", texts.join(", ")));
        }
        items
            .iter()
            .enumerate()
            .try_for_each(|(at, &item)| self.visit(item, &dotted(name, &at.to_string()), depth + 1))
    }

    fn entries(&mut self, entries: &[(Id, Id)], name: &str, depth: usize) -> Result<()> {
        for (at, &(key, value)) in entries.iter().enumerate() {
            // A key such as a tuple has no text, so its position stands for it.
            let key = self.pickle.text(key).map(String::from).or_else(|| plain(self.pickle.get(key)));
            self.visit(value, &dotted(name, &key.unwrap_or_else(|| at.to_string())), depth + 1)?;
        }
        Ok(())
    }

    fn object(&mut self, object: &Object, name: &str, depth: usize) -> Result<()> {
        let pickle = self.pickle;
        let call = |callee, args| Some((meaning(pickle.global(callee)?)?, pickle.list(args)?));
        match call(object.callee, object.args) {
            Some((kind, args)) if kind.is_tensor() => self
                .leaf(kind, args, object, name)
                .map_err(|error| concerning(format!("tensor {}", quoted(name)), error)),
            Some((Meaning::Wrapper, &[inner, ..])) => self.visit(inner, name, depth + 1),
            Some((Meaning::Subclass, &[callee, _, args, ..])) if depth < MAX_DEPTH => {
                let inner = Object { callee, args, state: None, items: Vec::new(), entries: Vec::new() };
                self.object(&inner, name, depth + 1)
            }
            Some((Meaning::Subclass, _)) => {
                Err(malformed!("corrupt: {} is not a valid tensor", quoted(name)))
            }
            Some((Meaning::Namespace, _)) => {
                object.state.map_or(Ok(()), |state| self.visit(state, name, depth + 1))
            }
            Some((Meaning::Mapping, args)) => {
                let given = args.first().map(|&first| self.pairs(first)).transpose()?.unwrap_or_default();
                self.entries(&given, name, depth)?;
                self.entries(&object.entries, name, depth)
            }
            // An unknown subclass of dict or list still shows what it holds.
            _ if object.items.is_empty() => self.entries(&object.entries, name, depth),
            _ => self.list(&object.items, name, depth),
        }
    }

    /// What a mapping was made from: a dict, or the list of pairs that Python 2 wrote.
    fn pairs(&mut self, id: Id) -> Result<Vec<(Id, Id)>> {
        let pair = |&item: &Id| match self.pickle.list(item) {
            Some(&[key, value]) => Ok((key, value)),
            _ => Err(malformed!("corrupt: a dict is made from something other than pairs")),
        };
        match self.pickle.get(id) {
            Value::Dict(entries) => Ok(entries.clone()),
            Value::List(items) => items.iter().map(pair).collect(),
            _ => Ok(Vec::new()),
        }
    }

    fn leaf(&mut self, kind: Meaning, args: &[Id], object: &Object, name: &str) -> Result<()> {
        let (pickle, key) = (self.pickle, (object.args, object.state));
        let tensor = match (self.built.get(&key), kind) {
            (Some(tensor), _) => tensor.clone(),
            (_, Meaning::Tensor | Meaning::TypedTensor) => {
                self.storages.tensor(pickle, args, kind == Meaning::TypedTensor)?
            }
            _ => {
                let Some(array) = tensors::array(pickle, kind, object)? else { return Ok(()) };
                self.spend(array.numel() * array.element_size())?;
                array
            }
        };
        self.built.insert(key, tensor.clone());
        if kind == Meaning::NumpyScalar && tensor.dim() == 0 {
            return self.note(
                name,
                match tensor.scalars()?[0] {
                    Scalar::Float(number) => float(number),
                    number => number.to_string(),
                },
            );
        }
        let name = if name.is_empty() { LONE } else { name };
        if self.state.contains(name) {
            return Err(malformed!("two tensors get this name when the keys are joined by dots"));
        }
        self.state.insert(name, tensor);
        Ok(())
    }

    fn note(&mut self, name: &str, text: String) -> Result<()> {
        self.spend(text.len())?;
        self.state.metadata_mut().insert(name.to_owned(), text);
        Ok(())
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        let left = self.budget.checked_sub(bytes);
        self.budget = left.ok_or_else(|| {
            malformed!("its dicts and lists repeat each other past the limit on their size")
        })?;
        Ok(())
    }
}

fn dotted(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}

/// `value` as in JSON, if it holds no other.
fn plain(value: &Value<'_>) -> Option<String> {
    Some(match *value {
        Value::None => "null".into(),
        Value::Bool(value) => value.to_string(),
        Value::Int(value) => value.to_string(),
        Value::Float(value) => float(value),
        Value::Text(text) => json!(text).to_string(),
        _ => return None,
    })
}

/// The shortest text that reads back as `number`. JSON has none for `inf` and `NaN`, which Rust's parser takes.
fn float(number: f64) -> String {
    format!("{number:?}")
}
