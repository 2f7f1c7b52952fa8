//! Replays programs of ATen calls that PyTorch has run, eagerly and compiled, on each device.

use foldspar::aten::{self, Handle, Value};
use foldspar::prelude::*;
use foldspar::{Complex64, MemoryFormat, TensorLayout, compile};
use serde_json::{Value as Json, json};

use crate::support::{assert_within, devices_for, golden};

/// A compiled function has a fixed number of inputs and of results. Spare places hold a filler.
const PLACES: usize = 16;

/// A tensor that a program gave, and what PyTorch says of it.
type Observed<'a> = (Tensor, &'a Json);

pub fn check(family: &str) {
    let cases = golden::cases(family);
    let programs: Vec<_> = cases.iter().filter(|case| case.get("calls").is_some()).collect();
    assert!(!programs.is_empty());
    let mut failed = Vec::new();
    for (line, case) in (1..).zip(programs) {
        let ways = &[false, true][..if case["reads_values"] == true { 1 } else { 2 }];
        for (device, &is_compiled) in
            devices_for(line).into_iter().flat_map(|device| ways.iter().map(move |way| (device, way)))
        {
            let what = format!("{} (line {line}, on {device}, compiled: {is_compiled})", case["name"]);
            let attempt =
                || replay(case, device, is_compiled, &what).unwrap_or_else(|error| panic!("{what}: {error}"));
            if std::panic::catch_unwind(attempt).is_err() {
                failed.push(what);
                break;
            }
        }
    }
    assert!(failed.is_empty(), "{} failed: {failed:#?}", failed.len());
}

fn replay(case: &Json, device: Device, is_compiled: bool, what: &str) -> Result<()> {
    let mut inputs: Vec<Tensor> =
        list(&case["inputs"]).iter().map(|input| tensor(input).to(device)).collect::<Result<_>>()?;
    inputs.iter_mut().for_each(|input| input.set_requires_grad(case.get("grads").is_some()));
    let mut observed = run(case, &inputs, what)?;
    if is_compiled {
        let filler = Tensor::zeros([])?;
        let function = compile(|given: [&Tensor; PLACES]| {
            let given: Vec<Tensor> = given.into_iter().take(inputs.len()).cloned().collect();
            let results = run(case, &given, what)?;
            Ok(std::array::from_fn::<_, PLACES, _>(|at| {
                results.get(at).map_or(&filler, |result| &result.0).clone()
            }))
        });
        let results = function.call(std::array::from_fn(|at| inputs.get(at).unwrap_or(&filler)))?;
        observed.iter_mut().zip(results).for_each(|(eager, compiled)| eager.0 = compiled);
    }
    observed.iter().for_each(|(got, want)| compare(got, want, what));
    if let Some(grads) = case.get("grads") {
        observed[observed.len() - inputs.len() - 1].0.backward()?;
        for (input, want) in inputs.iter().zip(list(grads)) {
            compare(&if input.has_grad() { input.grad()? } else { input.zeros_like()? }, want, what);
        }
    }
    Ok(())
}

/// The results that the case has values for, and then the inputs as the program leaves them.
fn run<'a>(case: &'a Json, inputs: &[Tensor], what: &str) -> Result<Vec<Observed<'a>>> {
    let mut handles: Vec<Handle> = inputs.iter().cloned().map(Handle::new).collect();
    let mut observed = Vec::new();
    for call in list(&case["calls"]) {
        let named = call["args"].as_object().unwrap().iter();
        let args: Vec<_> = named.map(|(name, json)| (name.as_str(), value(json, &handles))).collect();
        let result = aten::call(&full_name(call["op"].as_str().unwrap()), &args)?;
        if let Some(want) = call.get("want") {
            observe(&result, want, &mut observed, what)?;
        }
        collect(result, &mut handles);
    }
    for (at, before) in list(&case["inputs"]).iter().enumerate() {
        observed.push((handles[at].get()?, case["after"].get(at.to_string()).unwrap_or(before)));
    }
    Ok(observed)
}

pub fn full_name(name: &str) -> String {
    format!("aten.{name}{}", if name.contains('.') { "" } else { ".default" })
}

fn collect(result: Value, handles: &mut Vec<Handle>) {
    match result {
        Value::Tensor(handle) => handles.push(handle),
        Value::List(items) => items.into_iter().for_each(|item| collect(item, handles)),
        _ => {}
    }
}

fn observe<'a>(got: &Value, want: &'a Json, observed: &mut Vec<Observed<'a>>, what: &str) -> Result<()> {
    match (got, want) {
        (_, Json::String(text)) if text == "anything" => {}
        (Value::Tensor(handle), Json::Object(fields)) => {
            let got = handle.get()?;
            // An exported graph may count on a result that is row-major in PyTorch.
            assert!(
                got.is_contiguous() || fields.contains_key("strided"),
                "{what}: strides {:?}",
                got.strides()
            );
            observed.push((got, &want["is"]));
        }
        (Value::List(items), Json::Array(wanted)) if items.len() == wanted.len() => {
            items.iter().zip(wanted).try_for_each(|(item, want)| observe(item, want, observed, what))?;
        }
        (Value::Float(got), _) if want.is_f64() => assert_eq!(Some(*got), want.as_f64(), "{what}"),
        _ => assert_eq!(format!("{got:?}"), format!("{:?}", value(want, &[])), "{what}"),
    }
    Ok(())
}

/// A random result has a type and a shape, but no values.
fn compare(got: &Tensor, want: &Json, what: &str) {
    if want.get(2).is_none() {
        return assert_eq!(json!([got.dtype().name(), got.shape()[..]]), *want, "{what}");
    }
    let bound = if got.is_floating_point() || got.is_complex() { 2e-5 } else { 0.0 };
    assert_within(got, &tensor(want), bound, bound, what);
}

fn list(json: &Json) -> &[Json] {
    json.as_array().unwrap()
}

fn tensor(json: &Json) -> Tensor {
    golden::decode(&json!({"dtype": json[0], "shape": json[1], "values": json[2]})).unwrap()
}

fn value(json: &Json, handles: &[Handle]) -> Value {
    let (kind, content) = match json {
        Json::Null => return Value::None,
        Json::Bool(flag) => return Value::Bool(*flag),
        Json::Number(number) => {
            return number.as_i64().map_or(Value::Float(number.as_f64().unwrap()), Value::Int);
        }
        Json::String(text) => return Value::Str(text.clone()),
        Json::Array(items) => return Value::List(items.iter().map(|item| value(item, handles)).collect()),
        Json::Object(fields) => fields.iter().next().unwrap(),
    };
    match (kind.as_str(), content.as_str().unwrap_or("")) {
        ("t", _) => Value::Tensor(handles[content.as_u64().unwrap() as usize].clone()),
        ("dtype", name) => Value::DType(tensor(&json!([name, [0], []])).dtype()),
        // It was recorded on the CPU, and stands for the device of the inputs.
        ("device", _) => Value::Device(handles.first().map(Handle::device).unwrap_or_default()),
        ("layout", "torch.strided") => Value::Layout(TensorLayout::Strided),
        ("format", "contiguous") => Value::MemoryFormat(MemoryFormat::Contiguous),
        ("format", "channels_last") => Value::MemoryFormat(MemoryFormat::ChannelsLast),
        ("format", "channels_last_3d") => Value::MemoryFormat(MemoryFormat::ChannelsLast3d),
        ("float", text) => Value::Float(text.parse().unwrap()),
        ("complex", _) => {
            Value::Complex(Complex64::new(content[0].as_f64().unwrap(), content[1].as_f64().unwrap()))
        }
        _ => panic!("no value is written as {json}"),
    }
}
