//! VALUES: a source with one partition of constant rows. No table names it, so it has no factory.

use floodmark_base::Result;
use floodmark_expr::{Expr, Rows, SessionContext, build_array};
use floodmark_planner::plan::Column;
use floodmark_runtime::source::{Chunk, Decoded, Partition, PartitionReader, Past, Read, Waker};
use floodmark_runtime::{Context, Source};

use crate::{read_cursor, write_cursor};

#[derive(Clone)]
pub struct Values {
    columns: Vec<Column>,
    rows: Vec<Vec<Expr>>,
    session: SessionContext,
}

impl Values {
    pub fn new(columns: &[Column], rows: &[Vec<Expr>], session: &SessionContext) -> Self {
        Self { columns: columns.to_vec(), rows: rows.to_vec(), session: session.clone() }
    }

    fn evaluate(&self) -> Result<Decoded> {
        let column = |(index, column): (usize, &Column)| {
            let values = self.rows.iter().map(|row| row[index].evaluate_constant(&self.session));
            build_array(&column.data_type, &values.collect::<Result<Vec<_>>>()?)
        };
        let columns = self.columns.iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Decoded::new(Rows::new(columns, self.rows.len())?, (0..self.rows.len() as u64).collect()))
    }
}

impl Source for Values {
    fn is_bounded(&self) -> bool {
        true
    }

    fn past(&self) -> Past {
        Past::Generated
    }

    fn discover(&self, _: &Context, _: bool) -> Result<Vec<Partition>> {
        Ok(vec![Partition { name: "VALUES".to_owned(), cursor: Vec::new() }])
    }

    fn open(&self, _: &Context, partition: &Partition, _: Waker) -> Result<Box<dyn PartitionReader>> {
        let is_read: bool = read_cursor(&partition.cursor)?;
        Ok(Box::new(Unread((!is_read).then(|| self.clone()))))
    }
}

struct Unread(Option<Values>);

impl PartitionReader for Unread {
    fn read(&mut self, _: usize) -> Result<Read> {
        let Some(values) = self.0.take() else { return Ok(Read::End) };
        let (size_bytes, cursor) = (values.rows.len(), write_cursor(&true)?);
        Ok(Read::Chunk(Chunk { size_bytes, cursor, decode: Box::new(move || values.evaluate()) }))
    }
}
