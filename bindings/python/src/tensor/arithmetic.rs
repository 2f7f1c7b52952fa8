//! Python's operators. Each is one overload of the table, so none has to be searched for.

// What PyO3 generates for operators trips this lint when it is expanded within another macro.
#![allow(unsafe_op_in_unsafe_fn)]

use foldspar::aten::Value;
use foldspar::bindings::Operator;
use pyo3::basic::CompareOp;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::{Tensor, aten, handle};
use crate::arguments::operand;
use crate::defaults;
use crate::operator::class_name;
use crate::run::compute_unless;

type Object<'py> = Bound<'py, PyAny>;

fn call(py: Python<'_>, operator: &Operator, args: &[(&str, Value)]) -> PyResult<Tensor> {
    let short = |error: foldspar::Error| {
        let name = error.op().split('.').nth(1).unwrap_or_default().to_owned();
        error.within(&name)
    };
    let work = || handle(defaults::applied(|| operator.call(args))).map_err(short);
    compute_unless(operator.is_brief(args), py, work).map(Tensor::from)
}

impl Tensor {
    /// `names` are those of this tensor and of `other` in the operator's schema.
    fn binary<'py>(
        &self,
        operator: &Operator,
        names: [&str; 2],
        other: &Object<'py>,
    ) -> PyResult<Object<'py>> {
        let py = other.py();
        let Some(other) = operand(other)? else { return Ok(py.NotImplemented().into_bound(py)) };
        Ok(Bound::new(py, call(py, operator, &[(names[0], self.value()), (names[1], other)])?)?.into_any())
    }

    fn in_place(&self, operator: &Operator, name: &str, other: &Object<'_>) -> PyResult<()> {
        let refuse =
            || PyTypeError::new_err(format!("got {}; it must be a tensor or a number", class_name(other)));
        let value = operand(other)?.ok_or_else(refuse)?;
        call(other.py(), operator, &[("self", self.value()), (name, value)]).map(drop)
    }
}

macro_rules! operators {
    ($($plain:ident $reflected:ident $in_place:ident: $name:literal $in_place_name:literal,)*) => {
        #[pymethods]
        impl Tensor {$(
            fn $plain<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
                self.binary(aten!($name), ["self", "other"], other)
            }

            fn $reflected<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
                self.binary(aten!($name), ["other", "self"], other)
            }

            fn $in_place(&self, other: &Object<'_>) -> PyResult<()> {
                self.in_place(aten!($in_place_name), "other", other)
            }
        )*}
    };
}

operators! {
    __add__ __radd__ __iadd__: "add.Tensor" "add_.Tensor",
    __sub__ __rsub__ __isub__: "sub.Tensor" "sub_.Tensor",
    __mul__ __rmul__ __imul__: "mul.Tensor" "mul_.Tensor",
    __truediv__ __rtruediv__ __itruediv__: "div.Tensor" "div_.Tensor",
    __floordiv__ __rfloordiv__ __ifloordiv__: "floor_divide" "floor_divide_.Tensor",
    __mod__ __rmod__ __imod__: "remainder.Tensor" "remainder_.Tensor",
    __and__ __rand__ __iand__: "bitwise_and.Tensor" "bitwise_and_.Tensor",
    __or__ __ror__ __ior__: "bitwise_or.Tensor" "bitwise_or_.Tensor",
    __xor__ __rxor__ __ixor__: "bitwise_xor.Tensor" "bitwise_xor_.Tensor",
    __lshift__ __rlshift__ __ilshift__: "bitwise_left_shift.Tensor" "bitwise_left_shift_.Tensor",
    __rshift__ __rrshift__ __irshift__: "bitwise_right_shift.Tensor" "bitwise_right_shift_.Tensor",
}

#[pymethods]
impl Tensor {
    fn __matmul__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.binary(aten!("matmul"), ["self", "other"], other)
    }

    fn __rmatmul__<'py>(&self, other: &Object<'py>) -> PyResult<Object<'py>> {
        self.binary(aten!("matmul"), ["other", "self"], other)
    }

    fn __pow__<'py>(&self, other: &Object<'py>, _modulus: &Object<'py>) -> PyResult<Object<'py>> {
        self.binary(aten!("pow.Tensor_Tensor"), ["self", "exponent"], other)
    }

    fn __rpow__<'py>(&self, other: &Object<'py>, _modulus: &Object<'py>) -> PyResult<Object<'py>> {
        self.binary(aten!("pow.Tensor_Tensor"), ["exponent", "self"], other)
    }

    fn __ipow__(&self, other: &Object<'_>, _modulus: &Object<'_>) -> PyResult<()> {
        self.in_place(aten!("pow_.Tensor"), "exponent", other)
    }

    fn __richcmp__<'py>(&self, other: &Object<'py>, comparison: CompareOp) -> PyResult<Object<'py>> {
        let operator = match comparison {
            CompareOp::Lt => aten!("lt.Tensor"),
            CompareOp::Le => aten!("le.Tensor"),
            CompareOp::Eq => aten!("eq.Tensor"),
            CompareOp::Ne => aten!("ne.Tensor"),
            CompareOp::Gt => aten!("gt.Tensor"),
            CompareOp::Ge => aten!("ge.Tensor"),
        };
        self.binary(operator, ["self", "other"], other)
    }

    fn __neg__(&self, py: Python<'_>) -> PyResult<Tensor> {
        call(py, aten!("neg"), &[("self", self.value())])
    }

    fn __abs__(&self, py: Python<'_>) -> PyResult<Tensor> {
        call(py, aten!("abs"), &[("self", self.value())])
    }

    fn __invert__(&self, py: Python<'_>) -> PyResult<Tensor> {
        call(py, aten!("bitwise_not"), &[("self", self.value())])
    }

    fn __pos__(this: Bound<'_, Tensor>) -> Bound<'_, Tensor> {
        this
    }
}
