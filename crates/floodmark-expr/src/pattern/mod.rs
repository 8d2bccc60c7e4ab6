//! Java's date patterns, such as `yyyy-MM-dd HH:mm`, with English names.

mod read;
mod write;

use floodmark_runtime::{Result, bail};
pub(crate) use write::LastText;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Flink uses one of Java's two pattern languages or the other, depending on the function.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    /// `DateTimeFormatter`, which reads strictly.
    Modern,
    /// `SimpleDateFormat`, which lets fields overflow and ignores text at the end.
    Legacy,
}

/// A compiled pattern.
pub(crate) struct Pattern {
    dialect: Dialect,
    items: Vec<Item>,
    grain_ms: Option<i64>,
}

enum Item {
    Text(String),
    /// A letter, and how often it is repeated.
    Field(u8, usize),
    /// What stands in square brackets.
    Optional(Vec<Item>),
}

impl Pattern {
    pub(crate) fn new(text: &str, dialect: Dialect) -> Result<Self> {
        const MAX_DEPTH: usize = 16;
        let letters = match dialect {
            Dialect::Modern => "GuyYQqMLwWdDFEecaHkKhmsSAnNVzOXxZ",
            Dialect::Legacy => "GyYMLwWdDFEuaHkKhmsSzZX",
        };
        let (mut items, mut outer) = (Vec::new(), Vec::new());
        let (mut rest, mut quoted) = (text.chars().peekable(), false);
        while let Some(c) = rest.next() {
            match c {
                '\'' if rest.next_if_eq(&'\'').is_none() => quoted = !quoted,
                _ if !quoted && c.is_ascii_alphabetic() => {
                    if !letters.contains(c) {
                        bail!(Data, "the date pattern has the unknown letter {c}; put text in single quotes");
                    }
                    items.push(Item::Field(c as u8, 1 + std::iter::from_fn(|| rest.next_if_eq(&c)).count()));
                }
                '[' if !quoted && dialect == Dialect::Modern && outer.len() < MAX_DEPTH => {
                    outer.push(std::mem::take(&mut items));
                }
                '[' | ']' if !quoted && dialect == Dialect::Modern => {
                    let Some(parent) = outer.pop().filter(|_| c == ']') else {
                        bail!(Data, "the date pattern has a stray {c}; put text in single quotes");
                    };
                    close_section(&mut items, parent);
                }
                _ => match items.last_mut() {
                    Some(Item::Text(text)) => text.push(c),
                    _ => items.push(Item::Text(c.into())),
                },
            }
        }
        if quoted {
            bail!(Data, "the date pattern has a quote that is not closed");
        }
        while let Some(parent) = outer.pop() {
            close_section(&mut items, parent);
        }
        Ok(Self { dialect, grain_ms: write::grain_ms(&items), items })
    }

    /// The most digits of a second's fraction that it has.
    pub(crate) fn fraction_digits(&self) -> usize {
        let digits = |item: &Item| if let Item::Field(b'S', count) = item { *count } else { 0 };
        self.items.iter().map(digits).max().unwrap_or(0)
    }
}

fn close_section(items: &mut Vec<Item>, parent: Vec<Item>) {
    let section = std::mem::replace(items, parent);
    items.push(Item::Optional(section));
}
