//! Writes the response to an inference request.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use foldspar::Error;
use foldspar::prelude::*;
use serde::Serialize;

use super::budget::Outgoing;
use super::datatype;
use super::decode::{Wanted, Wishes};
use super::infer::JSON_LENGTH;
use super::json::Flat;
use super::refusal::Refusal;
use crate::{Answer, Port};

/// The text of so many takes most of a gigabyte.
const MAX_JSON_ELEMENTS: usize = 1 << 26;

/// Each is a string of its own before it is in the response.
const MAX_CLASSES: usize = 1 << 20;

#[derive(Serialize)]
struct Header<'a> {
    model_name: &'a str,
    model_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    outputs: Vec<Output<'a>>,
}

#[derive(Serialize)]
struct Output<'a> {
    name: &'a str,
    datatype: &'static str,
    shape: Vec<usize>,
    #[serde(flatten)]
    content: Content<'a>,
}

#[derive(Serialize)]
enum Content<'a> {
    #[serde(rename = "data")]
    Numbers(Flat<'a>),
    #[serde(rename = "data")]
    Strings(Vec<String>),
    #[serde(rename = "parameters")]
    Binary { binary_data_size: usize },
}

/// The response of the `model` whose outputs are `ports`, in the empty `body`.
pub(super) fn response(
    model: &str,
    ports: &[Port],
    answer: &Answer,
    wishes: Wishes,
    mut body: Outgoing,
) -> Result<Response, Refusal> {
    let Wishes { id, outputs: mut wanted, is_binary } = wishes;
    if wanted.is_empty() {
        let plain = |(place, port): (usize, &Port)| Wanted {
            place,
            name: port.name.clone(),
            is_binary,
            classes: None,
        };
        wanted.extend(ports.iter().enumerate().map(plain));
    }
    let mut binary = Vec::new();
    let outputs = wanted.iter().map(|wanted| match wanted.classes {
        None => numbers(wanted, &answer.outputs[wanted.place], &mut binary),
        Some(count) => classes(wanted, &answer.outputs[wanted.place], count, &mut binary),
    });
    let outputs = outputs.collect::<Result<_>>()?;
    let header = Header { model_name: model, model_version: answer.version.to_string(), id, outputs };
    body.add_json(&header)?;
    if binary.is_empty() {
        return Ok(([(header::CONTENT_TYPE, "application/json")], body.into_body()).into_response());
    }
    let json_len = body.as_ref().len();
    binary.iter().try_for_each(|tensor| body.add_tensor(tensor))?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], [(JSON_LENGTH, json_len)], body.into_body())
        .into_response())
}

fn numbers<'a>(wanted: &'a Wanted, tensor: &'a Tensor, binary: &mut Vec<Tensor>) -> Result<Output<'a>> {
    let content = if wanted.is_binary {
        binary.push(tensor.clone());
        Content::Binary { binary_data_size: tensor.numel() * tensor.element_size() }
    } else if tensor.numel() > MAX_JSON_ELEMENTS {
        let (name, shape) = (&wanted.name, tensor.shape());
        let rule = format!("JSON holds at most {MAX_JSON_ELEMENTS} elements, so ask for `binary_data`");
        return Err(Error::value("infer", format!("{name} has shape {shape}; {rule}")));
    } else {
        Content::Numbers(Flat(tensor))
    };
    Ok(Output {
        name: &wanted.name,
        datatype: datatype::name(tensor.dtype()),
        shape: tensor.shape().to_vec(),
        content,
    })
}

/// Triton's classification extension: the highest scores along the last dimension, each as `SCORE:INDEX`.
fn classes<'a>(
    wanted: &'a Wanted,
    scores: &Tensor,
    count: usize,
    binary: &mut Vec<Tensor>,
) -> Result<Output<'a>> {
    let best = scores.size(-1).and_then(|size| scores.topk(count.min(size), -1, true));
    let (values, indices) = best.map_err(|error| error.within("classification"))?;
    if values.numel() > MAX_CLASSES {
        let fault =
            format!("{} would have {} classes; the limit is {MAX_CLASSES}", wanted.name, values.numel());
        return Err(Error::value("classification", fault));
    }
    let pairs = values.to_vec::<f64>()?.into_iter().zip(indices.to_vec::<i64>()?);
    let strings = pairs.map(|(score, index)| format!("{score:.6}:{index}"));
    let content = if wanted.is_binary {
        let framed = |text: String| (text.len() as u32).to_le_bytes().into_iter().chain(text.into_bytes());
        let bytes: Vec<u8> = strings.flat_map(framed).collect();
        let binary_data_size = bytes.len();
        binary.push(Tensor::from_vec([binary_data_size], bytes)?);
        Content::Binary { binary_data_size }
    } else {
        Content::Strings(strings.collect())
    };
    Ok(Output { name: &wanted.name, datatype: "BYTES", shape: values.shape().to_vec(), content })
}
