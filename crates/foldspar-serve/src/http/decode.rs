//! Turns the body of an inference request into tensors, and a list of the outputs that are wanted.

use std::time::Duration;

use foldspar::{MAX_RANK, Shape, Tensor, bindings};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::refusal::Refusal;
use super::{datatype, json};
use crate::port::listed;
use crate::version::Version;
use crate::{Port, Request};

/// Room for the most dimensions, with the most digits, each on a line of its own.
const MAX_SHAPE_BYTES: usize = MAX_RANK * 64;

/// The limit on a body does not bound the sizes of an empty tensor, yet a model may allocate by them.
const MAX_EMPTY_SPAN: usize = 1 << 24;

/// An `id` is kept while its request waits, and is then sent back.
const MAX_ID_BYTES: usize = 1024;

#[derive(Deserialize)]
#[serde(expecting = "an object with `inputs`")]
struct Header<'a> {
    id: Option<String>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    outputs: Option<Vec<Output>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an input: an object with `name`, `shape`, `datatype` and `data`")]
struct Input<'a> {
    name: String,
    #[serde(borrow)]
    shape: &'a RawValue,
    datatype: String,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an output: an object with `name`")]
struct Output {
    name: String,
    parameters: Option<Parameters>,
}

/// Those of a request, an input or an output that are understood. Others are ignored, as the protocol allows.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(expecting = "an object of parameters")]
struct Parameters {
    /// In microseconds, where 0 is the default.
    timeout: Option<u64>,
    binary_data_output: Option<bool>,
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    classification: Option<usize>,
    shared_memory_region: Option<IgnoredAny>,
}

impl Parameters {
    fn of(given: Option<Parameters>) -> Result<Parameters, String> {
        match given.unwrap_or_default() {
            Parameters { shared_memory_region: Some(_), .. } => Err("shared memory is not supported".into()),
            parameters => Ok(parameters),
        }
    }
}

/// What the response should hold.
pub(super) struct Wishes {
    pub id: Option<String>,
    /// If there are none, every output is wanted.
    pub outputs: Vec<Wanted>,
    pub is_binary: bool,
}

pub(super) struct Wanted {
    /// Its place among the model's outputs.
    pub place: usize,
    pub name: String,
    pub is_binary: bool,
    /// How many of the highest scores to name, in place of the tensor.
    pub classes: Option<usize>,
}

/// The first `json_len` bytes of `body` are JSON, and the rest are tensors. No request may take over `most_time`.
pub(super) fn request(
    body: &[u8],
    json_len: usize,
    version: &Version,
    most_time: Duration,
) -> Result<(Request, Wishes), Refusal> {
    let (text, mut binary) = body.split_at_checked(json_len).ok_or_else(|| {
        Refusal::bad(format!(
            "Inference-Header-Content-Length is {json_len}, but the body has {} bytes",
            body.len()
        ))
    })?;
    if text.is_empty() && !binary.is_empty() {
        let wishes = Wishes { id: None, outputs: Vec::new(), is_binary: true };
        return Ok((Request::new([raw_input(binary, &version.inputs)?]), wishes));
    }
    // Windows tools save a file with a byte-order mark.
    let text = json::prepared(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))?;
    let header: Header<'_> = serde_json::from_slice(&text).map_err(|error| {
        let fault = if error.is_data() { "is not an inference request" } else { "is malformed" };
        Refusal::bad(format!("the JSON {fault}: {error}"))
    })?;
    let tensors =
        header.inputs.iter().map(|input| Ok((&input.name, input.tensor(&version.inputs, &mut binary)?)));
    let request = Request::named(tensors.collect::<Result<Vec<_>, Refusal>>()?);
    if !binary.is_empty() {
        return Err(Refusal::bad(format!(
            "the body has {} bytes that no `binary_data_size` claims",
            binary.len()
        )));
    }
    if header.id.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES) {
        return Err(Refusal::bad(format!("`id` is too long; the limit is {MAX_ID_BYTES} bytes")));
    }
    let parameters = Parameters::of(header.parameters).map_err(Refusal::bad)?;
    let timeout = parameters.timeout.filter(|&micros| micros > 0).map_or(most_time, Duration::from_micros);
    let is_binary = parameters.binary_data_output.unwrap_or(false);
    let outputs =
        wanted(header.outputs.unwrap_or_default(), &version.outputs, is_binary).map_err(Refusal::bad)?;
    Ok((request.timeout(timeout.min(most_time)), Wishes { id: header.id, outputs, is_binary }))
}

impl Input<'_> {
    /// If the elements are binary, they are taken from the front of `binary`.
    fn tensor(&self, ports: &[Port], binary: &mut &[u8]) -> Result<Tensor, Refusal> {
        let refuse = |fault: String| Refusal::bad(format!("input {:?}: {fault}", self.name));
        let port = ports.iter().find(|port| port.name == self.name);
        let port = port.ok_or_else(|| {
            refuse(format!("there is none of that name; the model takes {}", listed(ports)))
        })?;
        let (dtype, wanted) = (port.dtype, datatype::name(port.dtype));
        if self.datatype != wanted {
            return Err(refuse(format!(
                "got datatype {:?}; its dtype is {dtype}, which is {wanted}",
                self.datatype
            )));
        }
        let shape = self.shape().map_err(refuse)?;
        port.check_shape(&shape)?;
        let bytes = match (self.data, Parameters::of(self.parameters).map_err(refuse)?.binary_data_size) {
            (Some(data), None) => &json::read_elements(data.get(), &shape, dtype).map_err(refuse)?,
            (None, Some(len)) => binary.split_off(..len).ok_or_else(|| {
                refuse(format!(
                    "its `binary_data_size` is {len}, but {} bytes of the body are left",
                    binary.len()
                ))
            })?,
            _ => return Err(refuse("it needs either `data` or the parameter `binary_data_size`".into())),
        };
        bindings::check_len(&shape, dtype, bytes.len()).map_err(|error| refuse(error.message().into()))?;
        Ok(bindings::from_bytes(shape, dtype, bytes)?)
    }

    fn shape(&self) -> Result<Shape, String> {
        let text = Some(self.shape.get()).filter(|text| text.len() <= MAX_SHAPE_BYTES);
        let text =
            text.ok_or_else(|| format!("its shape is too long; the limit is {MAX_RANK} dimensions"))?;
        let sizes = serde_json::from_str::<Vec<usize>>(text);
        let sizes =
            sizes.map_err(|_| format!("got shape {text}; it must be a list of sizes, each 0 or more"))?;
        if sizes.contains(&0)
            && sizes.iter().fold(1, |span, &size| size.max(1).saturating_mul(span)) > MAX_EMPTY_SPAN
        {
            return Err(format!(
                "shape {sizes:?} is empty, so its other sizes may multiply to at most {MAX_EMPTY_SPAN}"
            ));
        }
        Ok(sizes.into())
    }
}

/// A body with no JSON is the elements of the only input, whose shape must follow from their number.
fn raw_input(bytes: &[u8], ports: &[Port]) -> Result<Tensor, Refusal> {
    let port = match ports {
        [port] if port.shape.iter().filter(|size| size.is_none()).count() <= 1 => port,
        _ => {
            let rule = "a body with no JSON needs a model of one input, with at most one size that varies";
            return Err(Refusal::bad(format!("{rule}; this one takes {}", listed(ports))));
        }
    };
    let step =
        port.shape.iter().flatten().fold(port.dtype.element_size(), |step, &size| step.saturating_mul(size));
    let shape = port.shape.iter().map(|size| size.unwrap_or(bytes.len() / step.max(1))).collect();
    Ok(bindings::from_bytes(shape, port.dtype, bytes).map_err(|error| error.within("the body"))?)
}

fn wanted(outputs: Vec<Output>, ports: &[Port], is_binary: bool) -> Result<Vec<Wanted>, String> {
    let mut wanted: Vec<Wanted> = Vec::new();
    for Output { name, parameters } in outputs {
        let place = ports.iter().position(|port| port.name == name);
        let place =
            place.ok_or_else(|| format!("there is no output {name:?}; the model gives {}", listed(ports)))?;
        if wanted.iter().any(|earlier| earlier.place == place) {
            return Err(format!("output {name:?} is asked for twice"));
        }
        let parameters = Parameters::of(parameters)?;
        let classes = parameters.classification.filter(|&count| count > 0);
        wanted.push(Wanted { place, name, is_binary: parameters.binary_data.unwrap_or(is_binary), classes });
    }
    Ok(wanted)
}
