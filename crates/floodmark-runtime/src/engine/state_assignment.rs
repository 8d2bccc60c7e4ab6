//! Gives each state in a checkpoint to the node that it belongs to, when several have the same name.
//!
//! A state's name says what it is, such as `TUMBLE 1 h by page: COUNT(*)`, so that it survives edits elsewhere in the job.
//! Two nodes can have the same one, say over two tables. They are then numbered in the order of the job, which an edit can
//! change, and one's counts would silently be restored into the other.
//!
//! So a checkpoint also says where each such node's rows come from and where they go, and a restore matches nodes by that.
//! Before that, [descriptors](crate::descriptor) decide which nodes can take a state at all.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use floodmark_base::Result;
use floodmark_state::checkpoint::{Checkpoint, Section};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Topology;
use super::snapshot::{
    self, DESCRIPTORS, InputSnapshot, OF_OPERATOR, OPERATOR, SINK, STATE_ORIGINS, section_name,
};
use crate::descriptor::Descriptor;
use crate::graph::{AUXILIARY, CORRECTIONS, NodeKind};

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
    /// It is stored in a section of its own, which format 1 lacks.
    #[serde(skip)]
    descriptor: Option<Descriptor>,
    /// In the present job.
    #[serde(skip)]
    node: usize,
}

impl Holder {
    /// The first word of its name, such as `TUMBLE`.
    fn operator(&self) -> Option<&str> {
        self.name.strip_prefix(AUXILIARY).unwrap_or(&self.name).split([' ', ':']).next()
    }

    /// Whether a node has the layout of this stored state, and passes a test of their descriptors.
    fn fits(&self, present: &Self, test: fn(&Descriptor, &Descriptor) -> bool) -> bool {
        let has_name = self.name == present.name;
        match self.descriptor.as_ref().zip(present.descriptor.as_ref()) {
            _ if self.kind != present.kind => false,
            // The state of a source that is gone may serve the source that replaces it.
            Some((stored, own)) if self.kind == OPERATOR && !self.sources.is_empty() => {
                let is_alike = self.name.starts_with(AUXILIARY) == present.name.starts_with(AUXILIARY)
                    && self.operator() == present.operator();
                (has_name || (is_alike && stored.shape == own.shape)) && test(stored, own)
            }
            _ => has_name,
        }
    }
}

fn holders(topology: &Topology) -> Vec<Holder> {
    let nodes = &topology.nodes;
    let mut origins = Vec::new();
    for node in nodes {
        let inputs: Vec<_> = node.outlets().map(|outlet| (origins[outlet.node], outlet.port)).collect();
        // Auxiliary operators come and go, so the hashes pass over them.
        let passed_over = inputs.first().filter(|_| node.is_auxiliary() && !node.is_copy());
        let origin = passed_over.map(|(origin, _)| *origin);
        origins.push(origin.unwrap_or_else(|| hash(&(node.identity(), &node.meaning, inputs))));
    }
    let (mut sinks, mut readers) = (vec![BTreeSet::new(); nodes.len()], vec![BTreeSet::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate().rev() {
        sinks[index].extend(matches!(node.kind, NodeKind::Sink(_)).then_some(node.identity()));
        let (own, onward) = (sinks[index].clone(), hash(&(node.identity(), &node.meaning, &readers[index])));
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
        descriptor: nodes[node].descriptor.clone(),
        node,
    };
    let is_known_by_name = |node: usize| topology.state_names[node].starts_with(CORRECTIONS);
    snapshot::nodes_with_state(topology).filter(|(_, node)| !is_known_by_name(*node)).map(holder).collect()
}

/// Stored hashes are compared with new ones, so they must not change with the version of the snapshots.
fn hash(value: &impl Serialize) -> u64 {
    const HASH_VERSION: u8 = 1;
    xxh3_64(&postcard::to_extend(value, vec![HASH_VERSION]).unwrap_or_default())
}

/// What a later run needs for [`rename_states`].
pub(super) fn sections(topology: &Topology) -> Result<[Section; 2]> {
    let holders = holders(topology);
    let descriptors: Vec<_> = holders.iter().map(|holder| &holder.descriptor).collect();
    Ok([
        Section { name: STATE_ORIGINS.to_owned(), bytes: snapshot::encode(&holders)? },
        Section { name: DESCRIPTORS.to_owned(), bytes: snapshot::encode(&descriptors)? },
    ])
}

/// The sources before each operator of a checkpoint, by the name of its state.
pub(super) fn sources_of_operators(checkpoint: &Checkpoint) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let stored = checkpoint.sections_named(STATE_ORIGINS).last().map(snapshot::decode::<Vec<Holder>>);
    let operators = stored.transpose()?.into_iter().flatten().filter(|holder| holder.kind == OPERATOR);
    Ok(operators.map(|holder| (holder.numbered_name, holder.sources)).collect())
}

fn take_stored(checkpoint: &mut Checkpoint) -> Result<Vec<Holder>> {
    let mut take = |name: &str| checkpoint.sections.extract_if(.., |section| section.name == name).last();
    let (origins, descriptors) = (take(STATE_ORIGINS), take(DESCRIPTORS));
    let mut stored: Vec<Holder> =
        origins.map_or(Ok(Vec::new()), |section| snapshot::decode(&section.bytes))?;
    let descriptors: Vec<_> =
        descriptors.map_or(Ok(Vec::new()), |section| snapshot::decode(&section.bytes))?;
    stored.iter_mut().zip(descriptors).for_each(|(holder, descriptor)| holder.descriptor = descriptor);
    Ok(stored)
}

/// Sorts stored states and present nodes into groups within which any could go with any other.
fn group(stored: &[Holder], present: &[Holder]) -> Vec<SameNamedNodes> {
    let mut groups: Vec<SameNamedNodes> = Vec::new();
    for node in present {
        match groups.iter_mut().find(|group| group.present[0].fits(node, Descriptor::is_same)) {
            Some(group) => group.present.push(node.clone()),
            None => groups.push(SameNamedNodes { present: vec![node.clone()], ..SameNamedNodes::default() }),
        }
    }
    let mut rest = stored.to_vec();
    for test in [Descriptor::is_same, Descriptor::serves] {
        for SameNamedNodes { stored, present, .. } in
            groups.iter_mut().filter(|group| group.stored.is_empty())
        {
            stored.extend(rest.extract_if(.., |state| present.iter().any(|node| state.fits(node, test))));
        }
    }
    groups.push(SameNamedNodes { stored: rest, ..SameNamedNodes::default() });
    groups
}

/// What [`rename_states`] has found.
#[derive(Default)]
pub(super) struct Assignment {
    pub(super) notices: Vec<String>,
    /// By node: the stored state that it has been given.
    pub(super) kept: HashMap<usize, Predecessor>,
    /// By node: the one that it has replaced, and cannot use.
    pub(super) replaced: HashMap<usize, Predecessor>,
}

/// A stored state or sink.
pub(super) struct Predecessor {
    pub(super) name: String,
    pub(super) descriptor: Option<Descriptor>,
}

/// Gives each state in a checkpoint the name that its node has now, and a state that has no node a name that none has.
pub(super) fn rename_states(topology: &Topology, checkpoint: &mut Checkpoint) -> Result<Assignment> {
    let (mut stored, mut present) = (take_stored(checkpoint)?, holders(topology));
    let sources: BTreeSet<_> = topology.sources().map(|(node, _)| &topology.state_names[node]).collect();
    stored.iter_mut().for_each(|stored| stored.sources.retain(|source| sources.contains(source)));
    if stored.iter().all(|stored| stored.descriptor.is_none()) {
        present.iter_mut().for_each(|node| node.descriptor = None);
    }
    let (mut assignment, mut groups, mut new_names) =
        (Assignment::default(), group(&stored, &present), HashMap::new());
    for group in &mut groups {
        let name = group.present.first().map(|node| node.name.clone());
        if let Some(name) = name.filter(|_| !group.pair_up()) {
            assignment.notices.push(format!(
                "several parts of the job keep the state {name}, and nothing tells them apart: they are taken to be \
                 in the same order as before"
            ));
        }
    }
    let mut rename = |state: &Holder, name: &str| {
        let kinds = OF_OPERATOR.into_iter().filter(|_| state.kind == OPERATOR).chain([state.kind.as_str()]);
        new_names
            .extend(kinds.map(|kind| (section_name(kind, &state.numbered_name), section_name(kind, name))));
    };
    for (state, node) in groups.iter().flat_map(|group| &group.pairs) {
        rename(state, &node.numbered_name);
        move_held_columns(topology, checkpoint, state, node)?;
        // A sink whose sources are all gone has other rows by its user's leave.
        let descriptor = state.descriptor.clone().filter(|_| state.kind != SINK || !state.sources.is_empty());
        assignment.kept.insert(node.node, Predecessor { name: state.numbered_name.clone(), descriptor });
    }
    let mut new_nodes: Vec<_> = groups.iter().flat_map(|group| &group.present).collect();
    for state in groups.iter().flat_map(|group| &group.stored) {
        let has_namesake = present.iter().any(|node| node.kind == state.kind && node.name == state.name);
        let name = format!("{}{}", state.numbered_name, if has_namesake { " as it was" } else { "" });
        rename(state, &name);
        new_nodes.sort_by_key(|node| (node.destination != state.destination, node.name != state.name));
        let is_successor = |node: &&Holder| {
            let is_described =
                [state, node].iter().all(|own| own.kind == OPERATOR && own.descriptor.is_some());
            let is_auxiliary = [state, node].iter().any(|own| own.name.starts_with(AUXILIARY));
            is_described && !is_auxiliary && node.operator() == state.operator()
        };
        if let Some(successor) = new_nodes.iter().position(is_successor).map(|index| new_nodes.remove(index))
        {
            assignment
                .replaced
                .insert(successor.node, Predecessor { name, descriptor: state.descriptor.clone() });
        }
    }
    for section in &mut checkpoint.sections {
        new_names.get(&section.name).into_iter().for_each(|name| section.name.clone_from(name));
    }
    Ok(assignment)
}

/// Gives the rows that waited for an operator the columns that its input has now.
fn move_held_columns(
    topology: &Topology,
    checkpoint: &mut Checkpoint,
    state: &Holder,
    node: &Holder,
) -> Result<()> {
    let Some((stored, own)) = state.descriptor.as_ref().zip(node.descriptor.as_ref()) else { return Ok(()) };
    let stage = topology.stages.iter().position(|stage| stage.node == node.node);
    let Some(stage) =
        stage.filter(|_| stored.inputs != own.inputs || !stored.is_identical(own) || state.name != node.name)
    else {
        return Ok(());
    };
    let name = section_name(OPERATOR, &state.numbered_name);
    for (input, exchange) in topology.exchanges(stage).0.iter().enumerate() {
        let Some(columns) = stored.places_of_columns(own, input) else { continue };
        for section in checkpoint.sections.iter_mut().filter(|section| section.name == name) {
            let mut held: InputSnapshot = snapshot::decode(&section.bytes)?;
            for (_, rows, _) in held.runs.iter_mut().filter(|(other, ..)| *other == input) {
                rows.0 = exchange.encode(&exchange.decode_moved(&rows.0, &columns)?)?;
            }
            section.bytes = snapshot::encode(&held)?;
        }
    }
    Ok(())
}

/// Stored states and present nodes that are of one kind, name and meaning.
#[derive(Default)]
struct SameNamedNodes {
    stored: Vec<Holder>,
    present: Vec<Holder>,
    /// A stored and a present one each, which have been taken out of the other two.
    pairs: Vec<(Holder, Holder)>,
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
                let [stored, present] = [&mut self.stored, &mut self.present]
                    .map(|holders| holders.extract_if(.., |holder| is_marked(holder)));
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
                descriptor: None,
                node: 0,
                sources: [node[2..].to_owned()].into(),
            };
            nodes.split(' ').map(holder).collect()
        };
        let mut group =
            SameNamedNodes { stored: holders(stored), present: holders(present), pairs: Vec::new() };
        let is_certain = group.pair_up();
        let mut pairs: Vec<_> = group
            .pairs
            .iter()
            .map(|(old, new)| format!("{}>{}", old.numbered_name, new.numbered_name))
            .collect();
        pairs.sort();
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
