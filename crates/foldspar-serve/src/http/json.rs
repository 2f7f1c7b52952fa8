//! JSON's limits, and tensors as JSON numbers.

use std::borrow::Cow;
use std::fmt;

use foldspar::{DType, Shape, Tensor, bf16, f16};
use serde::de::{self, DeserializeSeed, SeqAccess, Unexpected, Visitor};

use super::datatype;
use super::refusal::Refusal;

const MAX_DEPTH: usize = 32;
const MAX_OBJECTS: usize = 4096;

/// JSON has no such numbers. Python's and Triton's libraries write them as bare words, and others as strings.
const NOT_FINITE: [(&str, f64); 3] =
    [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)];

/// `text`, checked against the limits, with quotes around any bare word for a number that is not finite.
pub(super) fn prepared(text: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
    let (mut at, mut depth, mut objects) = (0, 0usize, 0);
    let (mut quoted, mut copied) = (Vec::new(), 0);
    while let Some(&byte) = text.get(at) {
        match byte {
            b'"' => at = end_of_string(text, at),
            b'[' | b'{' => {
                (depth, objects) = (depth + 1, objects + usize::from(byte == b'{'));
                if depth > MAX_DEPTH {
                    return Err(Refusal::bad(format!(
                        "the JSON is nested too deeply; the limit is {MAX_DEPTH} levels"
                    )));
                } else if objects > MAX_OBJECTS {
                    return Err(Refusal::bad(format!(
                        "the JSON has too many objects; the limit is {MAX_OBJECTS}"
                    )));
                }
            }
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'N' | b'I' | b'-' => {
                if let Some((word, _)) =
                    NOT_FINITE.iter().find(|(word, _)| text[at..].starts_with(word.as_bytes()))
                {
                    [&text[copied..at], b"\"", word.as_bytes(), b"\""]
                        .iter()
                        .for_each(|part| quoted.extend(*part));
                    copied = at + word.len();
                    at = copied - 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
    if quoted.is_empty() {
        return Ok(Cow::Borrowed(text));
    }
    quoted.extend(&text[copied..]);
    Ok(Cow::Owned(quoted))
}

/// The place of the quote that closes the string which opens at `start`, or else one past the text.
fn end_of_string(text: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while text.get(at).is_some_and(|&byte| byte != b'"') {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    at
}

/// The bytes of the elements in `data`, which is a flat list, or lists nested as `shape` is.
pub(super) fn read_elements(data: &str, shape: &Shape, dtype: DType) -> Result<Vec<u8>, String> {
    let mut elements = Elements { shape, dtype, bytes: Vec::new(), depth: 0, leaf_depth: None };
    let read = (&mut elements).deserialize(&mut serde_json::Deserializer::from_str(data));
    read.map_err(|error| format!("{error} of its data"))?;
    match elements.bytes.len() / dtype.to_real().element_size() {
        count if count == elements.wanted() => Ok(elements.bytes),
        count => Err(format!("its data has {count} elements, but shape {shape} needs {}", elements.wanted())),
    }
}

/// Reads numbers straight into their type. A complex one is two in a row.
struct Elements<'a> {
    shape: &'a Shape,
    dtype: DType,
    bytes: Vec<u8>,
    depth: usize,
    leaf_depth: Option<usize>,
}

impl Elements<'_> {
    fn wanted(&self) -> usize {
        self.shape.numel().saturating_mul(if self.dtype.is_complex() { 2 } else { 1 })
    }

    fn push<E: de::Error>(&mut self, bytes: &[u8]) -> Result<(), E> {
        let is_placed = self.depth == 1 || self.depth == self.shape.len();
        if !is_placed || *self.leaf_depth.get_or_insert(self.depth) != self.depth {
            return Err(self.misnested());
        }
        if self.bytes.len() / bytes.len() == self.wanted() {
            return Err(E::custom(format!("there are more elements than shape {} holds", self.shape)));
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn misnested<E: de::Error>(&self) -> E {
        E::custom(format!("the lists are neither flat nor nested as shape {} is", self.shape))
    }

    fn integer<E: de::Error>(&mut self, value: i128) -> Result<(), E> {
        let fits = match self.dtype {
            DType::U8 => u8::try_from(value).is_ok(),
            DType::I8 => i8::try_from(value).is_ok(),
            DType::I16 => i16::try_from(value).is_ok(),
            DType::I32 => i32::try_from(value).is_ok(),
            DType::I64 => i64::try_from(value).is_ok(),
            DType::Bool => false,
            _ => return self.visit_f64(value as f64),
        };
        if !fits {
            return Err(E::invalid_value(Unexpected::Other(&format!("integer `{value}`")), &self));
        }
        self.push(&value.to_le_bytes()[..self.dtype.element_size()])
    }
}

impl<'de> DeserializeSeed<'de> for &mut Elements<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Elements<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a value of datatype {}", datatype::name(self.dtype))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let (dim, mut len) = (self.depth, 0);
        self.depth += 1;
        while items.next_element_seed(&mut *self)?.is_some() {
            len += 1;
        }
        self.depth = dim;
        // The outermost list may be flat, so the count of all elements vouches for it.
        if dim == 0 || self.shape.get(dim) == Some(&len) { Ok(()) } else { Err(self.misnested()) }
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        if self.dtype != DType::Bool {
            return Err(E::invalid_type(Unexpected::Bool(value), &self));
        }
        self.push(&[value.into()])
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.integer(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.integer(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        match self.dtype.to_real() {
            DType::F16 => self.push(&f16::from_f64(value).to_le_bytes()),
            DType::BF16 => self.push(&bf16::from_f64(value).to_le_bytes()),
            DType::F32 => self.push(&(value as f32).to_le_bytes()),
            DType::F64 => self.push(&value.to_le_bytes()),
            _ => Err(E::invalid_type(Unexpected::Float(value), &self)),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match NOT_FINITE.iter().find(|(word, _)| *word == text) {
            Some(&(_, value)) => self.visit_f64(value),
            None => Err(E::invalid_type(Unexpected::Str(text), &self)),
        }
    }
}

/// A tensor that is written as a flat list.
pub(super) struct Flat<'a>(pub &'a Tensor);

impl serde::Serialize for Flat<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let parts = if self.0.is_complex() {
            self.0.resolve_conj().and_then(|it| it.view_as_real())
        } else {
            Ok(self.0.clone())
        };
        let written = parts.and_then(|tensor| {
            Ok(match tensor.dtype() {
                DType::Bool => serializer.collect_seq(tensor.to_vec::<bool>()?),
                DType::F64 => serializer.collect_seq(tensor.to_vec::<f64>()?.into_iter().map(Real)),
                dtype if dtype.is_integer() => serializer.collect_seq(tensor.to_vec::<i64>()?),
                _ => serializer.collect_seq(tensor.to_vec::<f32>()?.into_iter().map(Real)),
            })
        });
        written.map_err(serde::ser::Error::custom)?
    }
}

/// A number that is written as a string unless it is finite, so that the text stays JSON.
struct Real<T>(T);

impl<T: Copy + Into<f64> + serde::Serialize> serde::Serialize for Real<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value: f64 = self.0.into();
        match NOT_FINITE.iter().find(|(_, other)| value == *other || value.is_nan() && other.is_nan()) {
            Some((word, _)) => serializer.serialize_str(word),
            None => self.0.serialize(serializer),
        }
    }
}
