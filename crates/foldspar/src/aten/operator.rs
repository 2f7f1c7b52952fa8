//! Finds an operator by name: in the table, derived from a row of it, or among those that users added.

use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use foldspar_core::Kind;
use rustc_hash::FxHashMap;

use super::args::is_same;
use super::table::{self, Row};
use super::value::Output;
use super::{Args, FromValue, Handle, Value};
use crate::{DType, Device, Error, Result, Tensor, device};

type Function = dyn Fn(&Args) -> Result<Value> + Send + Sync;

static ROWS: LazyLock<FxHashMap<&str, &Row>> = LazyLock::new(|| {
    table::rows().flat_map(|row| row.names.split(' ').map(move |name| (name, row))).collect()
});

static REGISTERED: LazyLock<RwLock<FxHashMap<String, Arc<Function>>>> = LazyLock::new(RwLock::default);

/// In-place operators whose functional form has another overload, or another name.
const IRREGULAR: &[(&str, &str)] = &[
    ("pow_.Scalar", "pow.Tensor_Scalar"),
    ("pow_.Tensor", "pow.Tensor_Tensor"),
    ("float_power_.Scalar", "float_power.Tensor_Scalar"),
    ("float_power_.Tensor", "float_power.Tensor_Tensor"),
    ("floor_divide_.Tensor", "floor_divide"),
    ("ldexp_", "ldexp.Tensor"),
    ("transpose_", "transpose.int"),
    ("normal_", "normal_functional"),
    ("bernoulli_.float", "bernoulli.p"),
];

/// An operator that can be called.
#[derive(Clone)]
pub struct Operator {
    name: Arc<str>,
    form: Form,
    is_bounded: bool,
}

#[derive(Clone)]
enum Form {
    Plain(&'static Row),
    /// `add_` from `add`: the result goes to `self`.
    InPlace(&'static Row),
    /// `view_copy` from `view`: the result aliases nothing.
    Copying(&'static Row),
    /// `atan2.out` from `atan2`: the result goes to the argument `out`.
    Out(&'static Row),
    Registered(Arc<Function>),
}

/// The operator of a full name such as `aten.add.Tensor`, `aten.relu.default` or `mylib.op.default`.
pub fn lookup(name: &str) -> Option<Operator> {
    let registered = REGISTERED.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned();
    let form = registered.map(Form::Registered).or_else(|| built_in(name))?;
    let is_bounded = matches!(form, Form::Plain(row) if row.is_bounded());
    Some(Operator { name: name.into(), form, is_bounded })
}

fn built_in(name: &str) -> Option<Form> {
    let Some(name) = name.strip_prefix("aten.") else {
        let (library, name) = name.split_once('.')?;
        return ROWS.get(&*format!("{library}::{name}")).map(|row| Form::Plain(row));
    };
    let name = name.strip_suffix(".default").unwrap_or(name);
    let row = |name: &str| ROWS.get(name).copied();
    if let Some(row) = row(name) {
        return Some(Form::Plain(row));
    }
    if let Some((_, functional)) = IRREGULAR.iter().find(|(in_place, _)| *in_place == name) {
        return row(functional).map(Form::InPlace);
    }
    let (op, overload) = name.split_at(name.find('.').unwrap_or(name.len()));
    if let Some(view) = op.strip_suffix("_copy")
        && let Some(row) = row(&format!("{view}{overload}")).filter(|row| row.is_view())
    {
        return Some(Form::Copying(row));
    }
    if overload == ".out" {
        return row(&format!("{op}.Tensor")).or_else(|| row(op)).map(Form::Out);
    }
    let functional = match op.strip_prefix("__i") {
        Some(rest) => format!("__{rest}{overload}"),
        None => format!("{}{overload}", op.strip_suffix('_')?),
    };
    row(&functional).filter(|row| row.parameters().next().is_some()).map(Form::InPlace)
}

/// Calls the operator `name`, such as `aten.add.Tensor`, with arguments named as in its schema.
///
/// Those that have a default may be left out. Several results come as a [`Value::List`].
///
/// # Errors
/// If there is no such operator, or it refuses the arguments.
pub fn call(name: &str, args: &[(&str, Value)]) -> Result<Value> {
    let missing = || Error::value(name, "there is no such operator; add it with `foldspar::aten::register`");
    lookup(name).ok_or_else(missing)?.call(args)
}

/// Adds an operator for the whole process, under its full PyTorch name: `namespace.op.overload`.
///
/// It takes the place of any other of that name, built-in ones included, in models that are loaded later.
///
/// # Errors
/// If `name` does not have those three parts.
pub fn register(name: &str, function: impl Fn(&Args) -> Result<Value> + Send + Sync + 'static) -> Result<()> {
    let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    if name.split('.').count() != 3 || !name.split('.').all(is_word) {
        let rule = "a name is `namespace.op.overload`, such as \"mylib.my_op.default\"";
        return Err(Error::value("register", format!("got {name:?}; {rule}")));
    }
    REGISTERED.write().unwrap_or_else(PoisonError::into_inner).insert(name.into(), Arc::new(function));
    Ok(())
}

impl Operator {
    /// Calls it with arguments named as in its schema. Several results come as a list.
    pub fn call(&self, args: &[(&str, Value)]) -> Result<Value> {
        if !device::is_any_open() {
            return self.call_here(args);
        }
        let device = device_of(args.iter().map(|(_, value)| value)).unwrap_or_else(device::ambient);
        device::with_ambient(device, || self.call_here(args))
    }

    /// Whether a call with `args` writes to nothing, waits for no device, and has only a few thousand steps to take.
    pub fn is_brief(&self, args: &[(&str, Value)]) -> bool {
        let work =
            |product: usize, (name, value): &(&str, Value)| product.saturating_mul(extent(name, value));
        self.is_bounded && !device::is_any_open() && args.iter().fold(1, work) <= 1 << 13
    }

    fn call_here(&self, args: &[(&str, Value)]) -> Result<Value> {
        let args = Args { op: &self.name, values: args };
        let result = match &self.form {
            Form::Plain(row) => row.call(&args),
            Form::InPlace(row) => in_place(row, &args),
            Form::Copying(row) => row.call(&args).and_then(copied),
            Form::Out(row) => into_out(row, &args),
            Form::Registered(function) => function(&args),
        };
        result.map_err(|error| error.within(&self.name))
    }

    /// Its row, unless a user added it.
    fn row(&self) -> Option<&'static Row> {
        match self.form {
            Form::Plain(row) | Form::InPlace(row) | Form::Copying(row) | Form::Out(row) => Some(row),
            Form::Registered(_) => None,
        }
    }

    /// Whether a user added it, so that it may write to any argument, or give any back.
    pub(crate) fn is_registered(&self) -> bool {
        self.row().is_none()
    }

    /// Whether its result may be a view of its first argument.
    pub(crate) fn is_view(&self) -> bool {
        self.row().is_some_and(Row::is_view)
    }

    /// The name of its parameter at `position`, if that is known.
    pub(crate) fn parameter(&self, position: usize) -> Option<&'static str> {
        self.row()?.parameters().nth(position)
    }

    /// Whether it has a parameter `name`. One that a user added has them all.
    pub fn takes(&self, name: &str) -> bool {
        let (row, added) = match self.form {
            Form::Plain(row) | Form::Copying(row) => (row, None),
            Form::InPlace(row) => (row, Some("self")),
            Form::Out(row) => (row, Some("out")),
            Form::Registered(_) => return true,
        };
        row.takes(name) || added == Some(name)
    }

    /// Whether it must read tensor values, and so cannot be traced.
    pub(crate) fn reads_values(&self) -> bool {
        self.row().is_some_and(Row::reads_values)
    }
}

/// By what factor the argument `name` may add to the work of a [bounded](Row::is_bounded) operator.
fn extent(name: &str, value: &Value) -> usize {
    match value {
        Value::Tensor(handle) => handle.extent(),
        Value::List(items) => {
            items.iter().fold(1, |product, item| product.saturating_mul(extent(name, item)))
        }
        Value::Int(size) if is_same(name, "size") => (*size as usize).max(1),
        _ => 1,
    }
}

/// The device of the tensors among `values`. Any other outranks the CPU.
fn device_of<'a>(values: impl Iterator<Item = &'a Value>) -> Option<Device> {
    let device = |value: &Value| match value {
        Value::Tensor(handle) => Some(handle.device()),
        Value::List(items) => device_of(items.as_slice().iter()),
        _ => None,
    };
    values.filter_map(device).min_by_key(|device| device.is_cpu())
}

fn in_place(row: &Row, args: &Args) -> Result<Value> {
    // `dropout_` says `self` where `dropout` says `input`.
    let first = row.parameters().next().filter(|_| !row.takes("self")).unwrap_or("self");
    let renamed = |(name, value): &(_, Value)| (if *name == "self" { first } else { *name }, value.clone());
    let renamed = (first != "self").then(|| args.values.iter().map(renamed).collect::<Vec<_>>());
    let args = Args { op: args.op, values: renamed.as_deref().unwrap_or(args.values) };
    let target: Handle = args.get(first)?;
    let result = Handle::from_value(&row.call(&args)?)?;
    if result.aliases(&target) {
        target.rebind(&result);
    } else {
        // A tensor read from the target must be gone by the write, which would otherwise copy the whole base.
        let dtype = target.get()?.dtype();
        target.set(&narrowed(args.op, result.get()?, dtype)?)?;
    }
    Ok(target.into())
}

fn into_out(row: &Row, args: &Args) -> Result<Value> {
    let (target, mut values) = (args.get::<Handle>("out")?, args.values.to_vec());
    values.retain(|(name, _)| *name != "out");
    let (old, new) = (target.get()?, Tensor::from_value(&row.call(&Args { op: args.op, values: &values })?)?);
    let new = narrowed(args.op, new, old.dtype())?;
    if new.device() != old.device() {
        return Err(device::mixed(args.op, old.device(), new.device()));
    } else if new.shape() == old.shape() {
        target.set(&new)?;
    } else {
        target.rebind(&Handle::new(new));
    }
    Ok(target.into())
}

/// `result` as the `dtype` of a target, which may be narrower but not of a lower family.
fn narrowed(op: &str, result: Tensor, dtype: DType) -> Result<Tensor> {
    if Kind::of(result.dtype()) > Kind::of(dtype) {
        let got = result.dtype();
        return Err(Error::dtype(op, format!("the result is {got}, which a target of {dtype} cannot hold")));
    }
    result.to(dtype)
}

fn copied(value: Value) -> Result<Value> {
    match value {
        Value::Tensor(view) => view.get()?.contiguous().value(),
        Value::List(views) => views.into_iter().map(copied).collect::<Result<_>>().map(Value::List),
        other => Ok(other),
    }
}
