//! Batches of rows, whose type only the front ends know.

use std::any::{Any, type_name};
use std::ops::Range;

use crate::{Error, Result, error};

/// Rows that move through a job together. A batch is cloned only where a stream has several readers.
pub trait Batch: Any + Clone + Send {
    /// The number of rows.
    fn num_rows(&self) -> usize;

    /// Roughly the memory that the rows take, for backpressure. It should not look at each row.
    fn size_bytes(&self) -> usize;

    /// Some of the rows.
    fn rows_in(&self, rows: Range<usize>) -> Self;
}

impl<T: Clone + Send + 'static> Batch for Vec<T> {
    fn num_rows(&self) -> usize {
        self.len()
    }

    fn size_bytes(&self) -> usize {
        size_of_val(self.as_slice())
    }

    fn rows_in(&self, rows: Range<usize>) -> Self {
        self[rows].to_vec()
    }
}

trait Erased: Any + Send {
    fn erased_rows(&self) -> usize;
    fn erased_size(&self) -> usize;
    fn erased_clone(&self) -> AnyBatch;
    fn erased_rows_in(&self, rows: Range<usize>) -> AnyBatch;
}

impl<B: Batch> Erased for B {
    fn erased_rows(&self) -> usize {
        self.num_rows()
    }

    fn erased_size(&self) -> usize {
        self.size_bytes()
    }

    fn erased_clone(&self) -> AnyBatch {
        AnyBatch::new(self.clone())
    }

    fn erased_rows_in(&self, rows: Range<usize>) -> AnyBatch {
        AnyBatch::new(self.rows_in(rows))
    }
}

/// A [`Batch`] of any type.
pub struct AnyBatch(Box<dyn Erased>);

impl AnyBatch {
    /// Hides the type of a batch.
    pub fn new(batch: impl Batch) -> Self {
        Self(Box::new(batch))
    }

    /// The number of rows.
    pub fn num_rows(&self) -> usize {
        self.0.erased_rows()
    }

    /// Roughly the memory that the rows take.
    pub fn size_bytes(&self) -> usize {
        self.0.erased_size()
    }

    /// Some of the rows.
    #[must_use]
    pub fn rows_in(&self, rows: Range<usize>) -> Self {
        self.0.erased_rows_in(rows)
    }

    /// Whether it is a `B`.
    pub fn is<B: Batch>(&self) -> bool {
        (self.0.as_ref() as &dyn Any).is::<B>()
    }

    /// The batch as what it is. It fails only if a graph is wired wrongly.
    pub fn downcast<B: Batch>(self) -> Result<B> {
        let any: Box<dyn Any> = self.0;
        any.downcast().map(|batch| *batch).map_err(|_| wrong_type::<B>())
    }

    /// Like [`downcast`](Self::downcast), by reference.
    pub fn downcast_ref<B: Batch>(&self) -> Result<&B> {
        let any: &dyn Any = self.0.as_ref();
        any.downcast_ref().ok_or_else(wrong_type::<B>)
    }

    /// Like [`downcast`](Self::downcast), by mutable reference.
    pub fn downcast_mut<B: Batch>(&mut self) -> Result<&mut B> {
        let any: &mut dyn Any = self.0.as_mut();
        any.downcast_mut().ok_or_else(wrong_type::<B>)
    }
}

impl Clone for AnyBatch {
    fn clone(&self) -> Self {
        self.0.erased_clone()
    }
}

fn wrong_type<B>() -> Error {
    error!(Internal, "a batch is not a {}", type_name::<B>())
}
