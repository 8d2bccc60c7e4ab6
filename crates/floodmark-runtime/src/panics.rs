//! Turning panics into errors, so that a job always ends in order.

use floodmark_base::{Error, ErrorKind, Result};

/// Runs a node's code, so that a failure or panic in it becomes an error that names the node.
pub fn guarded<T>(node: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(ErrorKind::Function, work).map_err(|error| error.at(node))
}

/// Runs the runtime's own code, in which a panic is a bug but must still end the job in order.
pub(crate) fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(ErrorKind::Internal, work)
}

fn catch_panic<T>(kind: ErrorKind, work: impl FnOnce() -> Result<T>) -> Result<T> {
    // The job ends on a panic, so nothing relies on the state that it left behind.
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        // That is how an error gets out of a user's function that has no way to return it.
        let panic = match panic.downcast::<Error>() {
            Ok(error) => return Err(*error),
            Err(panic) => panic,
        };
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::new(kind, format!("panicked: {text}")))
    })
}
