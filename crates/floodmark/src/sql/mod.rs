//! Flink SQL from Rust: scripts, tables made of typed streams, and queries read as typed streams or Arrow.
//!
//! ```
//! use floodmark::prelude::*;
//! use floodmark::sql::StreamTableEnvironment;
//! use serde::{Deserialize, Serialize};
//!
//! #[derive(Clone, Serialize, Deserialize)]
//! struct Sale { shop: String, at: Timestamp, cents: i64 }
//!
//! #[derive(Clone, Serialize, Deserialize)]
//! struct Takings { shop: String, window_end: Timestamp, euros: f64 }
//!
//! # let sale = |secs, cents| Sale { shop: "north".into(), at: Timestamp::from_secs(secs), cents };
//! let env = StreamExecutionEnvironment::new();
//! let mut tables = StreamTableEnvironment::new(&env);
//! tables.create_temporary_view(
//!     "sales",
//!     &env.from_data([sale(10, 250), sale(20, 100)]),
//!     "shop STRING, `at` TIMESTAMP_LTZ(3), cents BIGINT, WATERMARK FOR `at` AS `at` - INTERVAL '5' SECOND",
//! )?;
//! tables.create_function("to_euros", |cents: i64| cents as f64 / 100.0);
//! let takings = tables.sql_query(
//!     "SELECT shop, window_end, to_euros(SUM(cents)) AS euros
//!      FROM TUMBLE(TABLE sales, DESCRIPTOR(`at`), INTERVAL '1' MINUTE)
//!      GROUP BY shop, window_start, window_end",
//! )?;
//! let takings = takings.to_data_stream::<Takings>()?.collect();
//! env.execute()?;
//! assert_eq!(takings.take()[0].euros, 3.5);
//! # Ok::<(), floodmark::Error>(())
//! ```
//!
//! # Rows and Rust types
//!
//! A row is a struct, whose fields are matched to columns by name, or a tuple, whose fields go by position.
//! A row of one column may also be a plain value. A value that does not fit is an error, never a guess.
//!
//! | SQL | Rust |
//! |---|---|
//! | `BOOLEAN`, the integers, `FLOAT`, `DOUBLE` | `bool`, any integer that holds the value, `f32`, `f64` |
//! | `DECIMAL` | `f64`, or its text; an integer if it has no fraction |
//! | `STRING`, `BYTES` | `String` or an enum of unit variants, `Vec<u8>` |
//! | `TIMESTAMP`, `TIMESTAMP_LTZ` | [`Timestamp`](crate::Timestamp), or ISO 8601 text; `TIMESTAMP` counts as UTC |
//! | `DATE`, `TIME` | ISO 8601 text, as `chrono` and `jiff` read and write it |
//! | `ARRAY`, `MAP`, `ROW` | `Vec`, a map, a struct or tuple |
//! | `NULL` | `None` |

mod environment;
mod from_value;
mod functions;
mod host;
mod table;
mod to_value;

/// Arrow 60, whose batches [`Table::for_each_batch`] gives.
///
/// This name stays Arrow 60. A later Arrow would come under another name.
pub use arrow;
pub use environment::StreamTableEnvironment;
use floodmark_sql::expr::{DataType, TypeKind};
pub use functions::{Arguments, FunctionResult, RetractFunction, SqlType};
pub use table::{Change, RowKind, Table};

/// How many of a timestamp type's units make a millisecond.
fn units_per_ms(data_type: &DataType) -> Option<i64> {
    match data_type.kind {
        TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision) => Some(match precision {
            0..=3 => 1,
            4..=6 => 1000,
            _ => 1_000_000,
        }),
        _ => None,
    }
}
