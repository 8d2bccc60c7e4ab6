//! Java's date patterns, such as `yyyy-MM-dd HH:mm`, with English names. SQL's functions and the formats
//! read by them alike.

mod read;

pub use read::{fraction_nanos, parse_offset_ms};

/// From January.
pub const MONTHS: [&str; 12] = [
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
/// From Sunday.
pub const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Flink uses one of Java's two pattern languages or the other, depending on the function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// `DateTimeFormatter`, which reads strictly.
    Modern,
    /// `SimpleDateFormat`, which lets fields overflow and ignores text at the end.
    Legacy,
    /// `Modern` for the values in files and messages. It takes numbers without their padding, names in any case
    /// or length and a fraction of any length or none, but no day that the calendar lacks.
    Records,
}

/// A compiled pattern.
#[derive(Debug, Clone)]
pub struct Pattern {
    dialect: Dialect,
    items: Vec<Item>,
}

/// A part of a pattern.
#[derive(Debug, Clone)]
pub enum Item {
    /// What stands for itself.
    Text(String),
    /// A letter, and how often it is repeated.
    Field(u8, usize),
    /// What stands in square brackets.
    Optional(Vec<Item>),
}

impl Pattern {
    /// Compiles a pattern, or says what is wrong with it.
    pub fn new(text: &str, dialect: Dialect) -> Result<Self, String> {
        const MAX_DEPTH: usize = 16;
        let letters = match dialect {
            Dialect::Modern => "GuyYQqMLwWdDFEecaHkKhmsSAnNVzOXxZ",
            Dialect::Legacy => "GyYMLwWdDFEuaHkKhmsSzZX",
            Dialect::Records => "uyMdDEaHhmsSXxZ",
        };
        let (mut items, mut outer) = (Vec::new(), Vec::new());
        let (mut rest, mut quoted) = (text.chars().peekable(), false);
        while let Some(c) = rest.next() {
            match c {
                '\'' if rest.next_if_eq(&'\'').is_none() => quoted = !quoted,
                _ if !quoted && c.is_ascii_alphabetic() => {
                    if !letters.contains(c) {
                        return Err(format!(
                            "the date pattern has the unknown letter {c}; put text in single quotes"
                        ));
                    }
                    let field = Item::Field(c as u8, 1 + std::iter::from_fn(|| rest.next_if_eq(&c)).count());
                    // Many writers leave out a fraction that is zero.
                    let is_fraction = dialect == Dialect::Records && c == 'S';
                    let point =
                        items.pop_if(|last| is_fraction && matches!(last, Item::Text(text) if text == "."));
                    items.push(match point {
                        Some(point) => Item::Optional(vec![point, field]),
                        None => field,
                    });
                }
                '[' if !quoted && dialect != Dialect::Legacy && outer.len() < MAX_DEPTH => {
                    outer.push(std::mem::take(&mut items));
                }
                '[' | ']' if !quoted && dialect != Dialect::Legacy => {
                    let Some(parent) = outer.pop().filter(|_| c == ']') else {
                        return Err(format!("the date pattern has a stray {c}; put text in single quotes"));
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
            return Err("the date pattern has a quote that is not closed".to_owned());
        }
        while let Some(parent) = outer.pop() {
            close_section(&mut items, parent);
        }
        Ok(Self { dialect, items })
    }

    /// The language that it was compiled as.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// Its parts, in order.
    pub fn items(&self) -> &[Item] {
        &self.items
    }
}

fn close_section(items: &mut Vec<Item>, parent: Vec<Item>) {
    let section = std::mem::replace(items, parent);
    items.push(Item::Optional(section));
}
