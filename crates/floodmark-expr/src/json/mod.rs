//! JSON text, read in place: nothing is built for the parts that a path passes over.

pub(crate) mod path;
pub(crate) mod write;

use std::borrow::Cow;
use std::fmt;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Deeper documents are refused where following them would take the stack, or quadratic time.
const MAX_DEPTH: usize = 200;

/// The text of one valid value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Json<'a>(&'a str);

impl<'a> Json<'a> {
    /// Reads the value that the text starts with. As in Flink, whatever follows is ignored, unless it
    /// runs on from a number or a word.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (value, rest) = Self::split_first(text)?;
        let runs_on = |next: char| match value.is_number() {
            true => !next.is_ascii_whitespace(),
            false => value.0.ends_with(char::is_alphabetic) && (next.is_alphanumeric() || next == '_'),
        };
        (!rest.starts_with(runs_on)).then_some(value)
    }

    fn split_first(text: &'a str) -> Option<(Self, &'a str)> {
        let text = text.trim_ascii_start();
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text)).ok()?.get();
        Some((Self(value), &text[value.len()..]))
    }

    pub(crate) fn text(self) -> &'a str {
        self.0
    }

    pub(crate) fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub(crate) fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub(crate) fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub(crate) fn is_scalar(self) -> bool {
        !self.is_array() && !self.is_object()
    }

    fn is_number(self) -> bool {
        self.0.starts_with(|c: char| c == '-' || c.is_ascii_digit())
    }

    /// The characters of a string.
    pub(crate) fn as_str(self) -> Option<Cow<'a, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') {
            serde_json::Deserializer::from_str(self.0).deserialize_bytes(Unescaped).ok().map(Cow::Owned)
        } else {
            Some(inner.into())
        }
    }

    /// An object's keys and values, or an array's elements, each as its own key.
    pub(crate) fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut rest = if self.is_scalar() { "" } else { self.0 };
        // The text is valid, so one bracket, comma or colon comes before each value.
        let mut next = move || {
            let after = rest.trim_ascii_start().get(1..).filter(|after| !after.is_empty())?;
            let (value, after) = Self::split_first(after)?;
            rest = after;
            Some(value)
        };
        std::iter::from_fn(move || {
            let first = next()?;
            Some((first, if self.is_object() { next()? } else { first }))
        })
    }

    pub(crate) fn children(self) -> impl Iterator<Item = Self> {
        self.members().map(|(_, value)| value)
    }

    /// Of several values with the key, the last.
    fn get(self, name: &str) -> Option<Self> {
        let named =
            self.members().filter(|(key, _)| self.is_object() && key.as_str().is_some_and(|key| key == name));
        named.last().map(|(_, value)| value)
    }
}

/// Takes a string as bytes, the one form in which it may hold half of a surrogate pair. As in Flink, that is `?`.
struct Unescaped;

impl Visitor<'_> for Unescaped {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        const FIRST_BYTE_OF_HALF: &[u8] = &[0xED];
        let parts = bytes.utf8_chunks();
        Ok(parts
            .flat_map(|part| [part.valid(), if part.invalid() == FIRST_BYTE_OF_HALF { "?" } else { "" }])
            .collect())
    }
}
