//! Runs the operators that take a graph or another operator.

use super::frame::{Frame, corrupt, flattened, is_true, tensor};
use super::graph::{Graph, Sweep};
use crate::aten::{self, Operator, Value};
use crate::{Error, Result, Tensor};

impl Frame<'_> {
    /// `values` is the list that the loop carries, and a list that each round also gets.
    pub fn repeat(&self, [condition, body]: &[Graph; 2], mut values: Vec<Value>) -> Result<Vec<Value>> {
        if values.len() != 2 {
            return Err(corrupt("a loop takes two lists"));
        }
        while is_true(self.call(condition, values.clone())?.first().unwrap_or(&Value::None))? {
            values[0] = Value::List(self.call(body, values.clone())?);
        }
        values.truncate(1);
        Ok(values)
    }

    /// Calls `body` on each row of some tensors, and stacks what it gives. `values` is the list that a scan
    /// carries at first, those tensors, and a list that each round also gets.
    pub fn sweep(&self, kind: Sweep, body: &Graph, values: &[Value]) -> Result<Vec<Value>> {
        let (start, sources, extra) = match (kind, values) {
            (Sweep::Scan, [Value::List(start), Value::List(sources), extra]) => (&start[..], sources, extra),
            (Sweep::Map | Sweep::Running, [Value::List(sources), extra]) => (&[][..], sources, extra),
            _ => return Err(corrupt("its operands are not lists")),
        };
        let sources: Vec<Tensor> = sources.iter().map(tensor).collect::<Result<_>>()?;
        let count = sources.first().map_or(Ok(0), |source| source.size(0))?;
        if count == 0 {
            return Err(Error::shape("scan", "got no rows; as in PyTorch, it takes one or more"));
        }
        let (mut carried, mut rounds) = (start.to_vec(), Vec::new());
        for at in 0..count as isize {
            let mut results: Vec<Value> =
                sources.iter().map(|x| x.select(0, at).map(Value::from)).collect::<Result<_>>()?;
            if kind != Sweep::Running || at > 0 {
                results = self.call(body, vec![Value::List(carried), Value::List(results), extra.clone()])?;
            }
            carried = match kind {
                Sweep::Running => results.clone(),
                _ => results.drain(..start.len().min(results.len())).collect(),
            };
            rounds.push(results);
        }
        let last = if kind == Sweep::Scan { carried } else { Vec::new() };
        let stacks = (0..rounds[0].len()).map(|place| stacked(&rounds, place));
        last.into_iter().map(Ok).chain(stacks).collect()
    }
}

/// The result at `place` of each round.
fn stacked(rounds: &[Vec<Value>], place: usize) -> Result<Value> {
    if matches!(rounds[0][place], Value::None) {
        return Ok(Value::None);
    }
    let rows = rounds.iter().map(|results| tensor(results.get(place).unwrap_or(&Value::None)));
    Ok(Tensor::stack(&rows.collect::<Result<Vec<_>>>()?, 0)?.into())
}

/// Calls an operator that writes, on copies of the tensors in `_all_bases`, and gives its results and then those.
/// Arguments named `_NAME_...` say which view of which base its argument `NAME` is.
pub(super) fn on_copies(operator: &Operator, arguments: &[(&str, Value)]) -> Result<Vec<Value>> {
    let mut views = Views { arguments, bases: Vec::new() };
    let bases = flattened(views.setting("all", "bases").into_iter().collect());
    views.bases = bases.iter().map(|base| Ok(tensor(base)?.copy()?.into())).collect::<Result<_>>()?;
    let mut given: Vec<(&str, Value)> = Vec::new();
    for (key, value) in arguments {
        let described = |suffix| key.strip_prefix('_')?.strip_suffix(suffix);
        let is_item = |name: &str| {
            name.rsplit_once('_').is_some_and(|(list, _)| views.setting(list, "length").is_some())
        };
        match (described("_length"), described("_base_index"), value) {
            (Some(name), _, &Value::Int(length)) => {
                let items = (0..length).map(|at| views.view(&format!("{name}_{at}")));
                given.push((name, Value::List(items.collect::<Result<_>>()?)));
            }
            (_, Some(name), _) if !is_item(name) => given.push((name, views.view(name)?)),
            _ if !key.starts_with('_') => given.push((key, value.clone())),
            _ => {}
        }
    }
    Ok(vec![operator.call(&given)?, Value::List(views.bases)])
}

struct Views<'a> {
    arguments: &'a [(&'a str, Value)],
    bases: Vec<Value>,
}

impl Views<'_> {
    fn setting(&self, name: &str, field: &str) -> Option<Value> {
        let wanted = format!("_{name}_{field}");
        self.arguments.iter().find(|(key, _)| *key == wanted).map(|(_, value)| value.clone())
    }

    fn view(&self, name: &str) -> Result<Value> {
        let base = match self.setting(name, "base_index") {
            Some(Value::None) => return Ok(Value::None),
            Some(Value::Int(at)) => self.bases.get(at as usize),
            _ => None,
        };
        let base = base.ok_or_else(|| corrupt("an argument has no base"))?;
        let forms = [
            ("aten.as_strided.default", "", ["size", "stride", "storage_offset"]),
            ("aten.slice.Tensor", "slice_", ["dim", "start", "end"]),
        ];
        for (operator, prefix, fields) in forms {
            let settings =
                fields.map(|field| Some((field, self.setting(name, &format!("{prefix}{field}"))?)));
            if let [Some(a), Some(b), Some(c)] = settings {
                return aten::call(operator, &[("self", base.clone()), a, b, c]);
            }
        }
        Ok(base.clone())
    }
}
