//! PyTorch's operators, called by name.

mod replay;

use foldspar::aten::{self, Handle, Value};
use foldspar::prelude::*;
use foldspar::{ErrorKind, compile};
use replay::full_name;

use crate::support::{assert_error, golden};

fn recorded(name: &str) -> serde_json::Value {
    golden::cases("aten").into_iter().find(|case| case["name"] == name).unwrap()
}

/// An operator of the table lists its parameters when it gets another.
fn parameters(name: &str) -> Vec<String> {
    let out = ("out", Tensor::zeros([]).unwrap().into());
    let args = [("unheard_of", Value::None), out];
    let error = aten::call(&full_name(name), &args).unwrap_err().to_string();
    let (_, names) = error.split_once("it takes (").unwrap_or_else(|| panic!("{error}"));
    names.trim_end_matches(')').split(", ").map(String::from).collect()
}

fn ints(values: &[i64]) -> Value {
    values.to_vec().into()
}

fn on(name: &str, this: &Handle, others: &[(&str, Value)]) -> Result<Handle> {
    match aten::call(&full_name(name), &[&[("self", this.clone().into())], others].concat())? {
        Value::Tensor(result) => Ok(result),
        other => panic!("{name} gave {other:?}"),
    }
}

#[test]
fn operators_give_what_pytorch_gives() {
    replay::check("aten");
}

#[test]
fn writes_through_views_and_their_gradients_are_pytorchs() {
    replay::check("aliasing");
}

#[test]
fn every_core_aten_operator_is_in_the_table() {
    let core = recorded("Core ATen");
    let names = core["operators"].as_array().unwrap();
    assert!(names.len() > 180);
    for name in names {
        assert!(!parameters(name.as_str().unwrap()).is_empty());
    }
}

#[test]
fn parameters_have_the_names_and_the_order_of_the_schemas() {
    // These are keywords alone, so their order means nothing.
    let is_placed =
        |name: &&str| !["dtype", "layout", "device", "pin_memory", "memory_format"].contains(name);
    for (op, wanted) in recorded("schemas")["parameters"].as_object().unwrap() {
        let (got, wanted): (_, Vec<&str>) = (parameters(op), wanted.as_str().unwrap().split(' ').collect());
        let got: Vec<&str> = got.iter().map(String::as_str).collect();
        let [placed, wanted_placed] =
            [&got, &wanted].map(|names| names.iter().copied().filter(is_placed).collect::<Vec<_>>());
        let fits = wanted.iter().all(|name| got.contains(name)) && placed.starts_with(&wanted_placed);
        assert!(fits, "{op} takes {got:?}, not {wanted:?}");
    }
}

#[test]
fn view_works_and_aliases_whatever_the_strides_are() -> Result<()> {
    let base = Handle::new(Tensor::arange(0, 6, 1).reshape([2, 3]).t()?);
    let flat = on("view", &base, &[("size", ints(&[6]))])?;
    let tail = on("slice.Tensor", &flat, &[("start", 1.into()), ("end", 3.into())])?;
    on("neg_", &tail, &[])?;
    assert_eq!(base.get()?, vec![0, -3, -1, 4, 2, 5]);
    // The view starts at the base's element [0, 1], which is the fourth in memory.
    assert_eq!(on("as_strided", &tail, &[("size", ints(&[2])), ("stride", ints(&[1]))])?.get()?, vec![-3, 4]);
    Ok(())
}

#[test]
fn a_tensor_read_before_a_write_keeps_its_values() -> Result<()> {
    let x = Tensor::ones([2])?;
    let handle = Handle::new(x.clone());
    let before = handle.get()?;
    on("zero_", &handle, &[])?;
    assert_eq!([x.to_vec::<f32>()?, before.to_vec()?, handle.get().to_vec()?], [[1.; 2], [1.; 2], [0.; 2]]);
    Ok(())
}

#[test]
fn a_leaf_is_written_without_gradients_or_through_detach_and_stays_a_leaf() -> Result<()> {
    let leaf = Tensor::ones([2])?.with_grad();
    let handle = Handle::new(leaf.clone());
    let first = on("select.int", &handle, &[("dim", 0.into()), ("index", 0.into())])?;
    assert_error(on("neg_", &first, &[]), ErrorKind::Gradient, &["aten.neg_.default", "leaf", "no_grad"]);
    on("neg_", &on("clone", &handle, &[])?, &[])?;
    no_grad(|| on("mul_.Tensor", &first, &[("other", 3.into())]))?;
    on("add_.Tensor", &on("detach", &handle, &[])?, &[("other", 1.into())])?;
    no_grad(|| first.get())?;
    handle.get().square().sum().add(first.get()).backward()?;
    assert_eq!(leaf.grad()?, vec![9., 4.]);
    Ok(())
}

#[test]
fn a_detached_tensor_gains_a_history_that_its_base_does_not() -> Result<()> {
    let (base, weight) = (Handle::new(Tensor::ones([2])?), Tensor::new([], [3.])?.with_grad());
    let detached = on("detach", &base, &[])?;
    for index in 0..2 {
        let element = on("select.int", &detached, &[("dim", 0.into()), ("index", index.into())])?;
        on("mul_.Tensor", &element, &[("other", weight.clone().into())])?;
    }
    detached.get().sum().backward()?;
    assert_eq!(weight.grad()?, vec![2.]);
    assert_eq!(base.get()?, vec![3., 3.]);
    assert!(!base.get()?.requires_grad());
    Ok(())
}

#[test]
fn a_registered_operator_can_write_and_is_compiled_and_differentiated() -> Result<()> {
    aten::register("tests.scale_.default", |args| {
        let x: Handle = args.get("x")?;
        x.set(&x.get().mul(args.get::<f64>("by")?)?).map(|()| Value::None)
    })?;
    let function = compile(|[x]| {
        let whole = Handle::new(x.square()?);
        let tail = on("slice.Tensor", &whole, &[("start", 1.into())])?;
        aten::call("tests.scale_.default", &[("x", tail.into()), ("by", 10.into())])?;
        whole.get()
    });
    let x = Tensor::new([2], [1., 2.])?.with_grad();
    let [y] = function.call([&x])?;
    y.backward()?;
    assert_eq!([y.to_vec::<f32>()?, x.grad().to_vec()?], [[1., 40.], [2., 40.]]);
    assert_error(aten::call("tests.scale_.default", &[]), ErrorKind::Value, &["tests.scale_.default", "`x`"]);
    assert_error(
        aten::register("tests::scale", |_| Ok(Value::None)),
        ErrorKind::Value,
        &["namespace.op.overload"],
    );
    Ok(())
}

#[test]
fn a_compiled_write_under_a_mask_fails_unless_there_are_values_for_each_place() -> Result<()> {
    let put = compile(|[x, values]| {
        let (indices, values) = (vec![x.gt(0)?].into(), values.clone().into());
        on("index_put", &Handle::new(x.clone()), &[("indices", indices), ("values", values)])?.get()
    });
    let scatter = compile(|[x, values]| x.masked_scatter(&x.gt(0)?, values));
    let values = Tensor::new([2], [7, 8])?;
    let [one, two, three] = [[0, 1, 0], [1, 0, 1], [1, 1, 1]].map(|x| Tensor::new([3], x).unwrap());
    assert_eq!(put.call([&two, &values])?[0], [7, 0, 8]);
    assert_eq!(scatter.call([&one, &values])?[0], [0, 7, 0]);
    for failure in [put.call([&one, &values]), put.call([&three, &values]), scatter.call([&three, &values])] {
        assert_error(failure, ErrorKind::Index, &["out of range"]);
    }
    Ok(())
}

#[test]
fn errors_name_the_operator_and_the_argument() -> Result<()> {
    use ErrorKind::{DType as Type, Index, Shape, Value as Bad};
    let text = |text: &str| Value::Str(text.into());
    let huge = || ints(&[i64::MAX, i64::MAX]);
    #[rustfmt::skip]
    let cases = [
        ("frobnicate", vec![], Bad, "no such operator"),
        ("add_copy.Tensor", vec![], Bad, "no such operator"),
        ("add.Tensor", vec![], Bad, "`other`: got nothing"),
        ("relu", vec![("dim", 0.into())], Bad, "`dim`; it takes (self)"),
        ("gelu", vec![("approximate", text("erf"))], Bad, "`approximate`: got \"erf\"; it must be \"none\" or"),
        ("permute", vec![("dims", vec![1.5].into())], Bad, "`dims`: got 1.5; it must be an integer"),
        ("slice.Tensor", vec![("step", (-1).into())], Bad, "`step`"),
        ("repeat", vec![("repeats", ints(&[-1]))], Bad, "`repeats`"),
        ("select.int", vec![("dim", 0.into()), ("index", i64::MIN.into())], Index, "out of range"),
        ("narrow", vec![("dim", 0.into()), ("start", 1.into()), ("length", i64::MAX.into())], Index, "do not fit"),
        ("view", vec![("size", huge())], Shape, "cannot reshape"),
        ("resize_", vec![("size", huge())], Shape, "overflows"),
        ("new_empty_strided", vec![("size", huge()), ("stride", huge())], Shape, "overflows"),
        ("as_strided", vec![("size", ints(&[2, 2])), ("stride", huge())], Index, "within 3 elements"),
        ("div_.Tensor", vec![("other", 2.into())], Type, "int64 cannot hold"),
        ("add_.Tensor", vec![("other", Tensor::zeros_with([2, 3], DType::I64)?.into())], Shape, "the target's [3]"),
        ("item", vec![], Bad, "3 elements"),
    ];
    let x = Handle::new(Tensor::arange(0, 3, 1)?);
    for (name, args, kind, words) in cases {
        assert_error(on(name, &x, &args), kind, &[&full_name(name), words]);
    }
    let repeated = on("expand", &x, &[("size", ints(&[2, 3]))])?;
    assert_error(on("zero_", &repeated, &[]), Bad, &["aten.zero_.default", "share one address"]);
    assert_eq!(x.get()?, vec![0, 1, 2]);
    let failing = [("self", false.into()), ("assert_msg", text("u0 >= 0"))];
    assert_error(aten::call("aten._assert_scalar.default", &failing), Bad, &["u0 >= 0"]);
    let outside = [("size", 5.into()), ("max", 4.into())];
    assert_error(aten::call("aten.sym_constrain_range_for_size.default", &outside), Bad, &["from 0 to 4"]);
    let other_type = [("a", x.into()), ("dtype", DType::F32.into())];
    assert_error(aten::call("aten._assert_tensor_metadata.default", &other_type), Bad, &["must be float32"]);
    Ok(())
}
