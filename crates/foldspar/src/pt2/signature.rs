//! What a program takes and gives, and the check of a call against that.

use std::cmp::Reverse;
use std::fmt;

use super::arithmetic::integer;
use super::expression::{Bindings, Expression, size_name};
use super::schema::{self, Argument, SymInt};
use crate::aten::Value;
use crate::io::{malformed, quoted};
use crate::{DType, Error, MAX_RANK, Result, Scalar, Tensor};

/// An input or an output of a model. A plain number is a 0-dim tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// The graph's name for an input, or the position of an output.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its sizes.
    pub shape: Vec<Size>,
}

/// The size of one dimension of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// The same in every call.
    Fixed(usize),
    /// One that may vary.
    #[non_exhaustive]
    Dynamic {
        /// PyTorch's symbol, such as `s0`, or a formula of symbols. Equal names are equal sizes.
        name: String,
        /// The least that it may be.
        min: usize,
        /// The most that it may be, if there is a limit.
        max: Option<usize>,
    },
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Size::Fixed(size) => write!(f, "{size}"),
            Size::Dynamic { name, min: 0, max: None } => write!(f, "{name}"),
            Size::Dynamic { name, min, max: None } => write!(f, "{name} >= {min}"),
            Size::Dynamic { name, min: 0, max: Some(max) } => write!(f, "{name} <= {max}"),
            Size::Dynamic { name, min, max: Some(max) } => write!(f, "{min} <= {name} <= {max}"),
        }
    }
}

/// Prints as `x: float32 [s0 <= 8, 4]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<String> = self.shape.iter().map(Size::to_string).collect();
        write!(f, "{}: {} [{}]", self.name, self.dtype, sizes.join(", "))
    }
}

/// A size of an input, or the value of an integer input.
struct Extent {
    size: Size,
    /// `None` if it is too strange to parse, and so goes unchecked.
    formula: Option<Expression>,
    /// What it was at export.
    hint: usize,
    /// What guards call it.
    variable: String,
}

pub(super) struct Input {
    pub port: Port,
    extents: Vec<Extent>,
    pub is_integer: bool,
    /// The dimensions from outermost to innermost at export. The graph's views count on that order.
    order: Vec<isize>,
}

/// Reads the ports of one program.
pub(super) struct Ports<'a> {
    graph: &'a schema::Graph,
    /// By the text of their subject, as [`Expression`] prints it.
    ranges: std::collections::HashMap<String, &'a schema::Range>,
}

impl<'a> Ports<'a> {
    pub fn of(program: &'a schema::Program) -> Ports<'a> {
        let ranges = program.range_constraints.iter();
        let ranges = ranges.filter_map(|(text, range)| Some((Expression::parse(text)?.to_string(), range)));
        Ports { graph: &program.graph_module.graph, ranges: ranges.collect() }
    }

    pub fn input(&self, argument: &Argument) -> Result<Input> {
        let (name, is_integer) = match argument {
            Argument::AsTensor(tensor) => (&tensor.name, false),
            Argument::AsSymInt(inner) => match &**inner {
                Argument::AsName(name) => (name, true),
                _ => return Err(malformed!("corrupt: an integer input has no name")),
            },
            _ => return Err(malformed!("one of its inputs is neither a tensor nor an integer")),
        };
        if is_integer {
            let value = self.graph.sym_int_values.get(name).ok_or_else(|| undescribed(name))?;
            let port = Port { name: name.clone(), dtype: DType::I64, shape: Vec::new() };
            return Ok(Input {
                port,
                extents: vec![self.extent(value, name.clone())?],
                is_integer,
                order: vec![],
            });
        }
        let (port, extents) = self.tensor(name)?;
        let strides = &self.graph.tensor_values[name].strides;
        let stride = |dim: usize| strides.get(dim).and_then(SymInt::hint).unwrap_or(0);
        let mut order: Vec<isize> = (0..extents.len() as isize).collect();
        if (0..extents.len()).all(|dim| stride(dim) > 0) {
            order.sort_by_key(|&dim| Reverse(stride(dim as usize)));
        }
        Ok(Input { port, extents, is_integer, order })
    }

    /// The output at `position`, unless `argument` is one that no tensor stands for, such as `None`.
    pub fn output(&self, argument: &Argument, position: usize) -> Result<Option<Port>> {
        let (dtype, shape) = match argument {
            Argument::AsTensor(tensor) => {
                self.tensor(&tensor.name).map(|(port, _)| (port.dtype, port.shape))?
            }
            Argument::AsInt(_) | Argument::AsSymInt(_) => (DType::I64, Vec::new()),
            Argument::AsFloat(_) | Argument::AsSymFloat(_) => (DType::F64, Vec::new()),
            Argument::AsBool(_) | Argument::AsSymBool(_) => (DType::Bool, Vec::new()),
            _ => return Ok(None),
        };
        Ok(Some(Port { name: position.to_string(), dtype, shape }))
    }

    fn tensor(&self, name: &str) -> Result<(Port, Vec<Extent>)> {
        let meta = self.graph.tensor_values.get(name).ok_or_else(|| undescribed(name))?;
        if meta.sizes.len() > MAX_RANK {
            let rank = meta.sizes.len();
            return Err(malformed!("{} has {rank} dimensions; the limit is {MAX_RANK}", quoted(name)));
        }
        let extents =
            meta.sizes.iter().enumerate().map(|(dim, size)| self.extent(size, size_name(name, dim)));
        let extents: Vec<Extent> = extents.collect::<Result<_>>()?;
        let shape = extents.iter().map(|extent| extent.size.clone()).collect();
        Ok((Port { name: name.to_owned(), dtype: meta.dtype.dtype()?, shape }, extents))
    }

    fn extent(&self, size: &SymInt, variable: String) -> Result<Extent> {
        let hint = usize::try_from(size.hint().unwrap_or(0));
        let SymInt::AsExpr { expr_str, .. } = size else {
            let hint = hint.map_err(|_| malformed!("corrupt: {} is negative", quoted(&variable)))?;
            return Ok(Extent { size: Size::Fixed(hint), formula: None, hint, variable });
        };
        let formula = Expression::parse(expr_str);
        let name = formula.as_ref().map_or_else(|| expr_str.clone(), Expression::to_string);
        let range = self.ranges.get(&name);
        // Export assumes that a size is at least 2, yet PyTorch lets a call have 0 or 1.
        let min = range.and_then(|range| range.min_val).filter(|&min| min > 2.0).unwrap_or(0.0) as usize;
        let max = range.and_then(|range| range.max_val).map(|max| max as usize);
        Ok(Extent { size: Size::Dynamic { name, min, max }, formula, hint: hint.unwrap_or(0), variable })
    }
}

fn undescribed(name: &str) -> Error {
    malformed!("corrupt: the graph does not describe {}", quoted(name))
}

pub(super) struct Signature {
    pub inputs: Vec<Input>,
    /// What the model's Python code assumed of the sizes, as when it branched on one.
    pub guards: Vec<Expression>,
}

impl Signature {
    /// The tensors of `named` in the order of the inputs.
    pub fn arrange<'t>(&self, named: &[(&str, &'t Tensor)]) -> Result<Vec<&'t Tensor>> {
        let refuse = |fault: String| Error::value("", format!("{fault}; {}", self.expectation()));
        for (at, (name, _)) in named.iter().enumerate() {
            if !self.inputs.iter().any(|input| input.port.name == *name) {
                return Err(refuse(format!("there is no input {}", quoted(name))));
            }
            if named[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(refuse(format!("input {name:?} is given twice")));
            }
        }
        let find = |Input { port, .. }: &Input| {
            let found = named.iter().find(|(name, _)| *name == port.name).map(|&(_, tensor)| tensor);
            found.ok_or_else(|| refuse(format!("input {:?} is missing", port.name)))
        };
        self.inputs.iter().map(find).collect()
    }

    /// Checks `tensors`, and makes them the graph's arguments.
    pub fn accept(&self, tensors: &[&Tensor]) -> Result<Vec<Value>> {
        if tensors.len() != self.inputs.len() {
            return Err(Error::value("", format!("got {} inputs; {}", tensors.len(), self.expectation())));
        }
        let given = || self.inputs.iter().zip(tensors);
        let sizes: Vec<Vec<i64>> =
            given().map(|(input, tensor)| input.sizes(tensor)).collect::<Result<_>>()?;
        let extents = || {
            let all = given().zip(&sizes);
            all.flat_map(|(pair, sizes)| pair.0.extents.iter().zip(sizes).map(move |extent| (pair, extent)))
        };
        let mut bindings = Bindings::new();
        // Plain symbols come first, so that a formula is solved only for a symbol that nothing else gives.
        for wants_plain in [true, false] {
            for (_, (extent, &size)) in extents() {
                extent.bind(size, wants_plain, &mut bindings);
            }
        }
        for ((input, tensor), (extent, &size)) in extents() {
            if let Some(rule) = extent.broken_rule(size, &bindings) {
                let fault = format!("{} is {size}, and must be {rule}", extent.variable);
                return Err(Error::shape("", format!("{fault}; {}", input.contrast(tensor))));
            }
        }
        if !self.guards.is_empty() {
            bindings.extend(extents().map(|(_, (extent, &size))| (extent.variable.clone(), size)));
            self.check_guards(&bindings)?;
        }
        given().map(|(input, tensor)| input.argument(tensor)).collect()
    }

    fn check_guards(&self, bindings: &Bindings) -> Result<()> {
        let is_broken = |guard: &&Expression| guard.evaluate(bindings) == Some(Scalar::Bool(false));
        let Some(guard) = self.guards.iter().find(is_broken) else { return Ok(()) };
        let mut values: Vec<String> =
            guard.variables().into_iter().map(|name| format!("{name} is {}", bindings[name])).collect();
        values.sort();
        values.dedup();
        Err(Error::shape("", format!("the export holds only if {guard}, but {}", values.join(" and "))))
    }

    fn expectation(&self) -> String {
        let ports: Vec<String> = self.inputs.iter().map(|input| input.port.to_string()).collect();
        format!("the model takes ({})", ports.join(", "))
    }
}

impl Input {
    /// An input with the sizes of the export: random if it is floating-point, and otherwise ones.
    pub fn example(&self) -> Result<Tensor> {
        let shape: Vec<usize> = self.extents.iter().map(|extent| extent.hint).collect();
        match self.port.dtype {
            _ if self.is_integer => Tensor::full([], shape[0]),
            dtype if dtype.is_floating_point() => Tensor::randn_with(shape, dtype),
            dtype => Tensor::ones_with(shape, dtype),
        }
    }

    /// What `tensor` has for each extent.
    fn sizes(&self, tensor: &Tensor) -> Result<Vec<i64>> {
        if tensor.dtype() != self.port.dtype {
            return Err(Error::dtype("", format!("an input has the wrong dtype; {}", self.contrast(tensor))));
        }
        if tensor.dim() != self.port.shape.len() {
            return Err(Error::shape("", format!("an input has the wrong rank; {}", self.contrast(tensor))));
        }
        if self.is_integer {
            return Ok(vec![tensor.item()?]);
        }
        Ok(tensor.shape().iter().map(|&size| size as i64).collect())
    }

    fn contrast(&self, tensor: &Tensor) -> String {
        format!("expected {}, but got {} {}", self.port, tensor.dtype(), tensor.shape())
    }

    fn argument(&self, tensor: &Tensor) -> Result<Value> {
        if self.is_integer {
            return tensor.item().map(Value::Int);
        }
        if self.order.is_sorted() {
            return Ok(tensor.contiguous()?.into());
        }
        let mut back: Vec<isize> = (0..self.order.len() as isize).collect();
        back.sort_by_key(|&at| self.order[at as usize]);
        Ok(tensor.permute(&self.order[..])?.contiguous()?.permute(&back[..])?.into())
    }
}

impl Extent {
    /// Gives a value to the one unbound symbol of this extent, if there is one.
    fn bind(&self, size: i64, wants_plain: bool, bindings: &mut Bindings) {
        let Some(formula) = &self.formula else { return };
        let mut unbound = formula.variables();
        unbound.retain(|name| !bindings.contains_key(*name));
        let ([symbol], true) = (&unbound[..], wants_plain == matches!(formula, Expression::Variable(_)))
        else {
            return;
        };
        // A derived dimension is `a * symbol + b`, so two points fix it. The third shows that it is one.
        let [b, a_plus_b, at_two] = [0, 1, 2].map(|value| {
            bindings.insert((*symbol).to_owned(), value);
            formula.evaluate(bindings).and_then(integer)
        });
        let solve = || {
            let (a, next_step) = (a_plus_b?.checked_sub(b?)?, at_two?.checked_sub(a_plus_b?)?);
            size.checked_sub(b?)?.checked_div(a).filter(|_| a == next_step)
        };
        match solve() {
            Some(value) => bindings.insert((*symbol).to_owned(), value),
            None => bindings.remove(*symbol),
        };
    }

    /// What `size` should have been, if it is not allowed.
    fn broken_rule(&self, size: i64, bindings: &Bindings) -> Option<String> {
        let (name, min, max) = match &self.size {
            Size::Fixed(wanted) => return (size != *wanted as i64).then(|| wanted.to_string()),
            Size::Dynamic { name, min, max } => (name, *min, *max),
        };
        match (self.formula.as_ref().and_then(|formula| integer(formula.evaluate(bindings)?)), max) {
            _ if size < min as i64 => Some(format!("at least {min}")),
            (_, Some(max)) if size as usize > max => Some(format!("at most {max}")),
            (Some(wanted), _) if wanted != size => Some(format!("{name}, which is {wanted}")),
            _ => None,
        }
    }
}
