//! The `socket` and `stdin` connectors.

use floodmark_connectors::{SocketSource, StdinSource};
use floodmark_expr::Session;
use floodmark_planner::plan::Table;
use floodmark_runtime::options::Options;
use floodmark_runtime::{Result, bail, error};

use super::Reads;
use super::decoding::RowsDecoder;

pub(super) fn socket(
    table: &Table,
    reads: &Reads<'_>,
    options: &Options,
    session: &Session,
) -> Result<SocketSource<RowsDecoder>> {
    let host = options.required("hostname")?;
    let port = options
        .parsed("port", "a number from 1 to 65535", |port| port.parse().ok().filter(|port| *port > 0))?;
    let port = port.ok_or_else(|| error!(Invalid, "the option 'port' is missing"))?;
    options.choice("byte-delimiter", &[("10", ())])?;
    Ok(SocketSource::new(host, port, decoder(table, reads, options, session)?))
}

pub(super) fn stdin(
    table: &Table,
    reads: &Reads<'_>,
    options: &Options,
    session: &Session,
) -> Result<StdinSource<RowsDecoder>> {
    decoder(table, reads, options, session).map(StdinSource::new)
}

fn decoder(table: &Table, reads: &Reads<'_>, options: &Options, session: &Session) -> Result<RowsDecoder> {
    if !table.partitioned_by.is_empty() {
        bail!(Invalid, "only a 'filesystem' table can be PARTITIONED BY");
    }
    RowsDecoder::new(table, reads, options.required("format")?, &[], options, session)
}
