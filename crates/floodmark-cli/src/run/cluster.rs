//! `--cluster` and `--node`.

use std::collections::BTreeMap;

use floodmark_base::Result;
use floodmark_runtime::Cluster;
use floodmark_state::STATE_FOLDER;
use floodmark_state::budget::MAX_STATE_MEMORY;
use floodmark_state::store::LOCATION_KEYS;

use crate::args::RunArgs;
use crate::script::ScriptFile;

/// The nodes must have the same script and settings, but for the few that may differ between machines.
pub(super) fn cluster(args: &RunArgs, script: &ScriptFile) -> Result<Option<Cluster>> {
    let Some(node) = args.node else { return Ok(None) };
    let is_local = |key: &str| {
        LOCATION_KEYS.contains(&key) || ["floodmark.workers", MAX_STATE_MEMORY, STATE_FOLDER].contains(&key)
    };
    let shared: BTreeMap<_, _> = args.script.set.iter().filter(|(key, _)| !is_local(key)).cloned().collect();
    Ok(Some(Cluster::new(args.cluster.clone(), node)?.running(&script.text).running(&format!("{shared:?}"))))
}
