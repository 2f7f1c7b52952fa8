//! JSON objects, read one level at a time so that a large or deep value costs no memory until it is wanted.

use std::fmt;

use indexmap::IndexMap;
use serde_core::de::{self, DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{MAX_HEADER, malformed, quoted};
use crate::Result;

/// The members of an object in their order, each with the text of its value.
pub(super) struct Object<'a>(pub IndexMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    /// Reads `text`, which is `what`. A name may appear once.
    pub fn parse(text: &'a [u8], what: &str) -> Result<Object<'a>> {
        if text.len() > MAX_HEADER {
            return Err(malformed!("{what} has {} bytes; the limit is {MAX_HEADER}", text.len()));
        }
        let mut reader = serde_json::Deserializer::from_slice(text);
        let object = reader.deserialize_map(Members).and_then(|object| reader.end().map(|()| object));
        object.map_err(|error| malformed!("{what} is not a valid JSON object: {error}"))
    }

    /// The member `name`, which is an object if it is there and not null.
    pub fn object(&self, name: &str) -> Result<Option<Object<'a>>> {
        let text = self.0.get(name).map(|value| value.get()).filter(|text| *text != "null");
        text.map(|text| Object::parse(text.as_bytes(), name)).transpose()
    }

    /// The member `name`, which must be `wanted`.
    pub fn get<T: DeserializeOwned>(&self, name: &str, wanted: &str) -> Result<T> {
        let text = self.0.get(name).ok_or_else(|| malformed!("{name:?} is missing"))?.get();
        serde_json::from_str(text)
            .map_err(|_| malformed!("{} is {}; it must be {wanted}", quoted(name), quoted(text)))
    }
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Object<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut access: A) -> Result<Object<'a>, A::Error> {
        let mut members = IndexMap::new();
        while let Some((name, value)) = access.next_entry::<String, _>()? {
            if members.contains_key(&name) {
                return Err(de::Error::custom(format!("{} appears twice", quoted(&name))));
            }
            members.insert(name, value);
        }
        Ok(Object(members))
    }
}
