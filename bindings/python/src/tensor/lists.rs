//! Converts between tensors and nested lists of numbers.

use foldspar::aten::Value;
use foldspar::{Complex64, DType, Element, MAX_RANK, Scalar, bindings};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyComplex, PyFloat, PyInt, PyList, PySequence, PyString};

use super::Tensor;
use crate::operator::class_name;
use crate::run::{compute, exception};
use crate::{defaults, types};

#[derive(Default)]
struct Reader {
    shape: Vec<usize>,
    /// The depth of the numbers, once one has been met.
    rank: Option<usize>,
    numbers: Vec<Scalar>,
    /// What the numbers promote to.
    dtype: Option<DType>,
}

impl Reader {
    /// `dtype` is that of the array that `object` came from, if it did.
    fn visit(&mut self, object: &Bound<'_, PyAny>, depth: usize, dtype: Option<DType>) -> PyResult<()> {
        let (number, own) = match types::number(object)? {
            Some(Value::Bool(flag)) => (flag.into(), DType::Bool),
            Some(Value::Int(int)) => (int.into(), DType::I64),
            Some(Value::Float(real)) if object.is_exact_instance_of::<PyFloat>() => {
                (real.into(), defaults::float())
            }
            // NumPy's float64 is a subclass of `float`.
            Some(Value::Float(real)) => (real.into(), DType::F64),
            Some(Value::Complex(complex)) => (complex.into(), defaults::float().promote(DType::C64)),
            _ => return self.visit_many(object, depth, dtype),
        };
        if *self.rank.get_or_insert(self.shape.len()) != depth {
            return Err(ragged(depth, "a number", "a sequence"));
        }
        let own = dtype.unwrap_or(own);
        self.dtype = Some(self.dtype.map_or(own, |known| known.promote(own)));
        self.numbers.try_reserve(1).map_err(|_| PyMemoryError::new_err("tensor: too many numbers"))?;
        self.numbers.push(number);
        Ok(())
    }

    fn visit_many(&mut self, object: &Bound<'_, PyAny>, depth: usize, dtype: Option<DType>) -> PyResult<()> {
        let is_text = object.is_instance_of::<PyString>() || object.is_instance_of::<PyBytes>();
        let Some(sequence) = object.cast::<PySequence>().ok().filter(|_| !is_text) else {
            return self.visit_array(object, depth, dtype);
        };
        let length = sequence.len()?;
        if depth == MAX_RANK {
            return Err(PyValueError::new_err(format!(
                "tensor: the data is nested more than {MAX_RANK} deep"
            )));
        } else if depth == self.shape.len() && self.rank.is_none() {
            self.shape.push(length);
            self.rank = (length == 0).then_some(depth + 1);
        }
        match self.shape.get(depth) {
            None => Err(ragged(depth, "a sequence", "a number")),
            Some(&size) if size != length => Err(PyValueError::new_err(format!(
                "tensor: got a sequence of length {length} at dimension {depth}; the first has {size}"
            ))),
            Some(_) => (0..length).try_for_each(|at| self.visit(&sequence.get_item(at)?, depth + 1, dtype)),
        }
    }

    /// A tensor, an array or a NumPy scalar among the lists.
    fn visit_array(&mut self, object: &Bound<'_, PyAny>, depth: usize, outer: Option<DType>) -> PyResult<()> {
        if outer.is_some() || !object.hasattr("tolist")? || !object.hasattr("dtype")? {
            let message = format!("tensor: got {}; the data must be numbers", class_name(object));
            let is_text = object.is_instance_of::<PyString>();
            return Err(if is_text {
                PyTypeError::new_err(message)
            } else {
                PyRuntimeError::new_err(message)
            });
        }
        let name = object.getattr("dtype")?.to_string();
        let dtype = DType::ALL.iter().find(|dtype| name.trim_start_matches("torch.") == dtype.to_string());
        let dtype = dtype.ok_or_else(|| PyTypeError::new_err(format!("tensor: foldspar lacks {name}")))?;
        self.visit(&object.call_method0("tolist")?, depth, Some(*dtype))
    }

    fn tensor<T: Element>(&self) -> foldspar::Result<foldspar::Tensor> {
        foldspar::Tensor::from_vec(
            &self.shape[..],
            self.numbers.iter().map(|number| number.to::<T>()).collect(),
        )
    }
}

fn ragged(depth: usize, got: &str, wanted: &str) -> PyErr {
    PyTypeError::new_err(format!("tensor: got {got} at dimension {depth}, where the first item is {wanted}"))
}

pub fn read(data: &Bound<'_, PyAny>, dtype: Option<DType>) -> PyResult<foldspar::Tensor> {
    let mut reader = Reader::default();
    reader.visit(data, 0, None)?;
    let found = reader.dtype.unwrap_or_else(defaults::float);
    let dtype = dtype.unwrap_or(found);
    if found.is_complex() && !dtype.is_complex() {
        return Err(PyTypeError::new_err(format!("tensor: got complex numbers, which {dtype} cannot hold")));
    }
    let wide = if dtype.is_integer() {
        for &number in &reader.numbers {
            bindings::check_range("tensor", number, dtype).map_err(exception)?;
        }
        reader.tensor::<i64>()
    } else if found.is_complex() {
        reader.tensor::<Complex64>()
    } else {
        reader.tensor::<f64>()
    };
    wide.and_then(|wide| wide.to(dtype)).map_err(exception)
}

/// A tensor of the numbers in `data`.
#[pyfunction]
pub fn from_lists(data: &Bound<'_, PyAny>, dtype: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    let wanted = types::dtype(dtype)?;
    if wanted.is_none() && !dtype.is_none() {
        return Err(PyTypeError::new_err(format!(
            "tensor: got {dtype}; it must be one of foldspar's dtypes"
        )));
    }
    read(data, wanted).map(Tensor::from)
}

pub fn number_object<'py>(py: Python<'py>, value: &Value) -> Option<Bound<'py, PyAny>> {
    Some(match *value {
        Value::Bool(flag) => PyBool::new(py, flag).to_owned().into_any(),
        Value::Int(int) => PyInt::new(py, int).into_any(),
        Value::Float(real) => PyFloat::new(py, real).into_any(),
        Value::Complex(complex) => PyComplex::from_doubles(py, complex.re, complex.im).into_any(),
        _ => return None,
    })
}

fn nested<'py>(py: Python<'py>, shape: &[usize], numbers: &[Scalar]) -> PyResult<Bound<'py, PyAny>> {
    let Some((&size, inner)) = shape.split_first() else {
        return Ok(number_object(py, &numbers[0].into()).expect("a scalar is a number"));
    };
    let (list, each) = (PyList::empty(py), numbers.len() / size.max(1));
    py.check_signals()?;
    (0..size).try_for_each(|at| list.append(nested(py, inner, &numbers[at * each..][..each])?))?;
    Ok(list.into_any())
}

#[pymethods]
impl Tensor {
    /// The elements as nested lists of numbers.
    fn tolist<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let tensor = self.now()?;
        nested(py, tensor.shape(), &compute(py, || bindings::scalars(&tensor))?)
    }
}
