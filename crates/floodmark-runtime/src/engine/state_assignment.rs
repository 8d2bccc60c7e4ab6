//! Gives each state in a checkpoint to the node that it belongs to, when several have the same name.
//!
//! A state's name says what it is, such as `TUMBLE 1 h by page: COUNT(*)`, so that it survives edits elsewhere in the job.
//! Two nodes can have the same one, say over two tables. They are then numbered in the order of the job, which an edit can
//! change, and one's counts would silently be restored into the other.
//!
//! So a checkpoint also says where each such node's rows come from and where they go, and a restore matches nodes by that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use floodmark_base::Result;
use floodmark_state::checkpoint::{Checkpoint, Section};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Topology;
use super::snapshot::{self, OF_OPERATOR, OPERATOR, SINK, STATE_ORIGINS, section_name};
use crate::graph::NodeKind;

/// A node that has state. Checkpoints hold these.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Holder {
    kind: String,
    /// Without its number.
    name: String,
    numbered_name: String,
    /// The sources before it.
    sources: BTreeSet<String>,
    /// A hash of the nodes before it, and of what they and it do.
    origin: u64,
    /// The same of the nodes after it.
    onward: u64,
    /// A hash of the names of its sinks.
    destination: u64,
}

fn holders(topology: &Topology) -> Vec<Holder> {
    let nodes = &topology.nodes;
    let mut origins = Vec::new();
    for node in nodes {
        let inputs: Vec<_> = node.outlets().map(|outlet| (origins[outlet.node], outlet.port)).collect();
        // Auxiliary operators come and go, so the hashes pass over them.
        let passed_over = inputs.first().filter(|_| node.is_auxiliary() && !node.is_copy());
        let origin = passed_over.map(|(origin, _)| *origin);
        origins.push(origin.unwrap_or_else(|| hash(&(node.uid_or_name(), &node.meaning, inputs))));
    }
    let (mut sinks, mut readers) = (vec![BTreeSet::new(); nodes.len()], vec![BTreeSet::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate().rev() {
        sinks[index].extend(matches!(node.kind, NodeKind::Sink(_)).then_some(node.uid_or_name()));
        let (own, onward) =
            (sinks[index].clone(), hash(&(node.uid_or_name(), &node.meaning, &readers[index])));
        let onward = if node.is_auxiliary() { readers[index].clone() } else { [onward].into() };
        for outlet in node.outlets() {
            sinks[outlet.node].extend(&own);
            readers[outlet.node].extend(&onward);
        }
    }
    let holder = |(kind, node): (&str, usize)| Holder {
        kind: kind.to_owned(),
        name: nodes[node].state_name().to_owned(),
        numbered_name: topology.state_names[node].clone(),
        sources: topology.upstream_sources[node]
            .iter()
            .map(|&source| topology.state_names[source].clone())
            .collect(),
        origin: origins[node],
        onward: hash(&readers[node]),
        destination: hash(&sinks[node]),
    };
    snapshot::nodes_with_state(topology).map(holder).collect()
}

/// Stored hashes are compared with new ones, so they must not change with the version of the snapshots.
fn hash(value: &impl Serialize) -> u64 {
    const HASH_VERSION: u8 = 1;
    xxh3_64(&postcard::to_extend(value, vec![HASH_VERSION]).unwrap_or_default())
}

/// What a later run needs for [`rename_states`].
pub(super) fn section(topology: &Topology) -> Result<Section> {
    Ok(Section { name: STATE_ORIGINS.to_owned(), bytes: snapshot::encode(&holders(topology))? })
}

/// Gives each state in a checkpoint the number that its node has now, and a state that has no node a name
/// that none has. It returns what the user should know.
pub(super) fn rename_states(topology: &Topology, checkpoint: &mut Checkpoint) -> Result<Vec<String>> {
    let mut groups = BTreeMap::<_, SameNamedNodes>::new();
    for section in checkpoint.sections.extract_if(.., |section| section.name == STATE_ORIGINS) {
        for stored in snapshot::decode::<Vec<Holder>>(&section.bytes)? {
            groups.entry((stored.kind.clone(), stored.name.clone())).or_default().stored.push(stored);
        }
    }
    let present_sources: BTreeSet<_> =
        topology.sources().map(|(node, _)| &topology.state_names[node]).collect();
    // The state of a source that is gone may serve the source that replaces it.
    let all_stored = groups.values_mut().flat_map(|group| &mut group.stored);
    all_stored.for_each(|stored| stored.sources.retain(|source| present_sources.contains(source)));
    for present in holders(topology) {
        groups.entry((present.kind.clone(), present.name.clone())).or_default().present.push(present);
    }
    let (mut new_names, mut notices) = (HashMap::new(), Vec::new());
    for ((kind, name), mut group) in groups {
        let has_heirs = !group.present.is_empty();
        if !group.pair_up() {
            notices.push(format!(
                "several parts of the job keep the state {name}, and nothing tells them apart: they are taken to be \
                 in the same order as before"
            ));
        }
        let unpaired = group.stored.into_iter().filter(|_| has_heirs).map(|stored| {
            let new_name = format!("{} as it was", stored.numbered_name);
            (stored.numbered_name, new_name)
        });
        for (old, new) in group.pairs.into_iter().chain(unpaired) {
            if kind == OPERATOR {
                new_names
                    .extend(OF_OPERATOR.map(|kind| (section_name(kind, &old), section_name(kind, &new))));
            }
            new_names.insert(section_name(&kind, &old), section_name(&kind, &new));
        }
    }
    for section in &mut checkpoint.sections {
        new_names.get(&section.name).into_iter().for_each(|name| section.name.clone_from(name));
    }
    Ok(notices)
}

/// The nodes of one kind whose states have one name.
#[derive(Default)]
struct SameNamedNodes {
    stored: Vec<Holder>,
    present: Vec<Holder>,
    /// The stored and the present numbered name of those that have been taken out of the other two.
    pairs: Vec<(String, String)>,
}

impl SameNamedNodes {
    /// Pairs as many as it can. It returns false if it had to go by their order although the job has changed.
    fn pair_up(&mut self) -> bool {
        let marks = |holders: &[Holder]| -> Vec<_> {
            holders.iter().map(|holder| (holder.origin, holder.onward)).collect()
        };
        if marks(&self.stored) == marks(&self.present) {
            self.pair_by(|_| ());
            return true;
        }
        // Where they disagree, state stays with the sink that has its results so far.
        let sizes = [
            self.pair_by(|holder| (holder.origin, holder.onward)),
            self.pair_by(|holder| holder.onward),
            self.pair_by(|holder| (holder.origin, holder.destination)),
            self.pair_by(|holder| holder.destination),
            self.pair_by(|holder| holder.origin),
            self.pair_by(|_| ()),
        ];
        sizes.iter().all(|&size| size <= 1)
    }

    /// Pairs, in order, those with a mark that as many stored as present ones have, unless they read
    /// other sources altogether. It returns the most that had one mark.
    fn pair_by<M: Ord>(&mut self, mark: impl Fn(&Holder) -> M) -> usize {
        let mut most = 0;
        for wanted in self.stored.iter().map(&mark).collect::<BTreeSet<_>>() {
            let is_marked = |holder: &Holder| mark(holder) == wanted;
            let [stored, present] = [&self.stored, &self.present]
                .map(|holders| holders.iter().filter(|holder| is_marked(holder)).collect::<Vec<_>>());
            let may_inherit = |(stored, present): (&&Holder, &&Holder)| {
                stored.kind == SINK
                    || stored.sources.is_empty()
                    || !stored.sources.is_disjoint(&present.sources)
            };
            if stored.len() == present.len() && stored.iter().zip(&present).all(may_inherit) {
                most = most.max(stored.len());
                let [stored, present] = [&mut self.stored, &mut self.present].map(|holders| {
                    holders.extract_if(.., |holder| is_marked(holder)).map(|holder| holder.numbered_name)
                });
                self.pairs.extend(stored.zip(present));
            }
        }
        most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node is a letter for its origin, one for what comes after it, and the name of its source.
    fn pair_up(stored: &str, present: &str) -> (String, bool) {
        let holders = |nodes: &str| {
            let holder = |node: &str| Holder {
                kind: OPERATOR.into(),
                name: String::new(),
                numbered_name: node.into(),
                origin: node.as_bytes()[0].into(),
                onward: node.as_bytes()[1].into(),
                destination: 0,
                sources: [node[2..].to_owned()].into(),
            };
            nodes.split(' ').map(holder).collect()
        };
        let mut group =
            SameNamedNodes { stored: holders(stored), present: holders(present), pairs: Vec::new() };
        let is_certain = group.pair_up();
        group.pairs.sort();
        let pairs: Vec<_> = group.pairs.iter().map(|(old, new)| format!("{old}>{new}")).collect();
        (pairs.join(" "), is_certain)
    }

    #[test]
    fn a_state_is_known_by_its_readers_then_by_its_rows_and_last_by_its_place() {
        for (stored, present, pairs, is_certain) in [
            ("ax", "by", "ax>by", true),
            ("ax ax", "ax ax", "ax>ax ax>ax", true),
            ("ax by", "by ax", "ax>ax by>by", true),
            ("ax by", "bx cy", "ax>bx by>cy", true),
            ("ax1", "bx2", "", true),
            ("ax by", "dy cx", "ax>cx by>dy", true),
            ("ax", "bx ax", "ax>ax", true),
            ("ax bx", "cx ax", "ax>ax bx>cx", true),
            ("ax bx", "cx dx", "ax>cx bx>dx", false),
            ("ax", "bx cx", "", true),
            ("ax", "ax ax", "", true),
        ] {
            assert_eq!(pair_up(stored, present), (pairs.to_owned(), is_certain), "{stored} to {present}");
        }
    }
}
