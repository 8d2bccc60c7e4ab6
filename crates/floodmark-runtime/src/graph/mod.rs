//! The graph of a job. SQL and the typed API both build theirs with it.
//!
//! Each method of [`Graph`] adds a node that reads [`Stream`]s, and returns the stream of its results. A node is a *spec*: a
//! factory that each worker calls for an instance of its own. Batches are opaque here, so the same graph carries Arrow's
//! columns and vectors of a program's own types. A node's inputs exist before it, so a graph has no cycles.

mod specs;

use std::collections::BTreeSet;
use std::sync::Arc;

use floodmark_state::checkpoint::Section;
pub(crate) use specs::{EventTimes, Waiting};
pub use specs::{OperatorSpec, SourceSpec, TransformSpec, WatermarkSpec};

use crate::Sink;
use crate::descriptor::Descriptor;

/// Starts the name of a state that [comes and goes with the plan](OperatorSpec::auxiliary).
pub(crate) const AUXILIARY: &str = "auxiliary: ";

/// Starts the name of a state that a [rebuild](crate::rebuild) hands from one graph to the next.
pub(crate) const CORRECTIONS: &str = "auxiliary: corrections of ";

/// Rows that any number of nodes can read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stream(usize);

/// One output of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Outlet {
    pub(crate) node: usize,
    pub(crate) port: usize,
}

pub(crate) struct Node {
    /// What messages and the dashboard call it.
    pub(crate) name: Arc<str>,
    /// What checkpoints call a source, generator or sink, if not by its name.
    uid: Option<String>,
    /// What tells the states around it apart, if its name or uid depends on its place in the program.
    identity: Option<String>,
    /// For each input, the outlets whose union it is.
    pub(crate) inputs: Vec<Vec<Outlet>>,
    pub(crate) kind: NodeKind,
    pub(crate) checksum: Option<crate::rebuild::Checksum>,
    /// What it does, in more detail than its name.
    pub(crate) meaning: String,
    pub(crate) descriptor: Option<Descriptor>,
    /// Whether it or any source before it [is live](Source::is_live).
    pub(crate) is_live: bool,
    /// Whether it and every source before it ends.
    pub(crate) is_bounded: bool,
}

impl Node {
    /// The outlets of all its inputs.
    pub(crate) fn outlets(&self) -> impl Iterator<Item = &Outlet> {
        self.inputs.iter().flatten()
    }

    pub(crate) fn state_name(&self) -> &str {
        match &self.kind {
            NodeKind::Operator(spec) => &spec.state_name,
            _ => self.uid_or_name(),
        }
    }

    pub(crate) fn is_auxiliary(&self) -> bool {
        self.state_name().starts_with(AUXILIARY)
    }

    pub(crate) fn is_correcting(&self) -> bool {
        self.state_name().starts_with(CORRECTIONS)
    }

    pub(crate) fn is_copy(&self) -> bool {
        matches!(&self.kind, NodeKind::Operator(spec) if spec.original.is_some())
    }

    pub(crate) fn uid_or_name(&self) -> &str {
        self.uid.as_deref().unwrap_or(&self.name)
    }

    pub(crate) fn identity(&self) -> &str {
        self.identity.as_deref().unwrap_or(self.uid_or_name())
    }
}

pub(crate) enum NodeKind {
    Source(SourceSpec),
    Watermarks(WatermarkSpec),
    Transform(TransformSpec),
    Operator(OperatorSpec),
    Sink(Arc<dyn Sink>),
}

/// The streams of a source.
#[derive(Debug, Clone, Copy)]
pub struct SourceStreams {
    pub rows: Stream,
    /// Batches of `Vec<Malformed>`.
    pub malformed: Stream,
}

/// Nodes and the streams between them. A node's `name` is for users; for a source or sink it is the
/// table's name, and also names its state.
#[derive(Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    streams: Vec<Vec<Outlet>>,
    assumes_live_sources: bool,
    assumed_live: BTreeSet<String>,
    pub(crate) attachments: Vec<Section>,
}

impl Graph {
    /// Adds a source.
    pub fn source(&mut self, name: &str, spec: SourceSpec) -> SourceStreams {
        let [rows, malformed] = self.add(name, &[], NodeKind::Source(spec));
        SourceStreams { rows, malformed }
    }

    /// Replaces a stream's watermarks: per partition before any operator, and else with one generator.
    pub fn watermarks(&mut self, name: &str, input: Stream, spec: WatermarkSpec) -> Stream {
        let [output] = self.add(name, &[input], NodeKind::Watermarks(spec));
        output
    }

    /// Adds a transform, and returns its port 0.
    pub fn transform(&mut self, name: &str, input: Stream, spec: TransformSpec) -> Stream {
        let [output] = self.add(name, &[input], NodeKind::Transform(spec));
        output
    }

    /// Adds an operator, and returns its port 0.
    pub fn operator(&mut self, name: &str, mut spec: OperatorSpec) -> Stream {
        let inputs = std::mem::take(&mut spec.streams);
        let [output] = self.add(name, &inputs, NodeKind::Operator(spec));
        output
    }

    /// Another port of the transform or operator that `output` comes from. A port needs no reader.
    pub fn port(&mut self, output: Stream, port: usize) -> Stream {
        self.stream(self.streams[output.0].iter().map(|outlet| Outlet { port, ..*outlet }).collect())
    }

    /// The rows of all the streams, which have one type of batch.
    pub fn union(&mut self, inputs: &[Stream]) -> Stream {
        self.stream(inputs.iter().flat_map(|input| &self.streams[input.0]).copied().collect())
    }

    /// Adds a sink. Each worker writes the rows that it has.
    pub fn sink(&mut self, name: &str, input: Stream, sink: Arc<dyn Sink>) {
        let [] = self.add(name, &[input], NodeKind::Sink(sink));
    }

    /// Takes every source that is added from here on to be live, so that tests on files can run as live jobs do.
    pub fn assume_live_sources(&mut self) {
        self.assumes_live_sources = true;
    }

    /// The same for the sources of these names.
    pub fn assume_live(&mut self, sources: BTreeSet<String>) {
        self.assumed_live = sources;
    }

    pub fn live_sources(&self) -> BTreeSet<String> {
        let live = self.nodes.iter().filter(|node| node.is_live && matches!(node.kind, NodeKind::Source(_)));
        live.map(|node| node.name.to_string()).collect()
    }

    /// Whether any source of a stream [is live](Source::is_live).
    pub fn is_live(&self, stream: Stream) -> bool {
        self.streams[stream.0].iter().any(|outlet| self.nodes[outlet.node].is_live)
    }

    /// Whether all sources of a stream end.
    pub fn is_bounded(&self, stream: Stream) -> bool {
        self.streams[stream.0].iter().all(|outlet| self.nodes[outlet.node].is_bounded)
    }

    /// Says that two operators do the same with the same input, one of them perhaps without waiting. The copy's state
    /// is auxiliary: where a checkpoint lacks it, it starts from the original's.
    pub fn mark_copy(&mut self, copy: Stream, original: Stream) {
        if let ([copy], [original]) = (&self.streams[copy.0][..], &self.streams[original.0][..])
            && let NodeKind::Operator(spec) = &mut self.nodes[copy.node].kind
        {
            spec.original = Some(original.node);
            spec.state_name.insert_str(0, AUXILIARY);
        }
    }

    /// Says what the node that `output` comes from does. It tells later states of the same name apart.
    pub fn explain(&mut self, output: Stream, meaning: String) {
        if let [outlet] = self.streams[output.0][..] {
            self.nodes[outlet.node].meaning = meaning;
        }
    }

    /// Says what the state means, if `output` comes from an operator.
    pub fn describe_operator(&mut self, output: Stream, descriptor: Descriptor) {
        if let [outlet] = self.streams[output.0][..]
            && let node @ Node { kind: NodeKind::Operator(_), .. } = &mut self.nodes[outlet.node]
        {
            node.descriptor = Some(descriptor);
        }
    }

    /// Says what it is given that may later be retracted, if the node that was added last is a sink.
    pub fn describe_sink(&mut self, descriptor: Descriptor) {
        if let Some(node @ Node { kind: NodeKind::Sink(_), descriptor: None, .. }) = self.nodes.last_mut() {
            node.descriptor = Some(descriptor);
        }
    }

    /// Has checkpoints keep a checksum of what the sink that was added last holds.
    pub fn sum_up_sink(&mut self, checksum: crate::rebuild::Checksum) {
        if let Some(node @ Node { kind: NodeKind::Sink(_), .. }) = self.nodes.last_mut() {
            node.checksum = Some(checksum);
        }
    }

    /// Adds a section to every checkpoint. Its name has no slash.
    pub fn attach(&mut self, section: Section) {
        self.attachments.push(section);
    }

    /// Names the state of the source, generator or sink that was added last, instead of its own name.
    pub fn name_state(&mut self, uid: String) {
        if let Some(node) = self.nodes.last_mut() {
            node.uid = Some(uid);
        }
    }

    /// Says how to know the node that was added last again, after an edit has given it another number or line.
    pub fn identify(&mut self, identity: String) {
        if let Some(node) = self.nodes.last_mut() {
            node.identity = Some(identity);
        }
    }

    fn add<const PORTS: usize>(&mut self, name: &str, inputs: &[Stream], kind: NodeKind) -> [Stream; PORTS] {
        let (is_live, is_bounded) = match &kind {
            NodeKind::Source(spec) => (
                spec.source.is_live() || self.assumes_live_sources || self.assumed_live.contains(name),
                spec.source.is_bounded(),
            ),
            _ => (
                inputs.iter().any(|&input| self.is_live(input)),
                inputs.iter().all(|&input| self.is_bounded(input)),
            ),
        };
        let inputs = inputs.iter().map(|input| self.streams[input.0].clone()).collect();
        let node = self.nodes.len();
        let meaning = String::new();
        self.nodes.push(Node {
            name: name.into(),
            uid: None,
            identity: None,
            checksum: None,
            inputs,
            kind,
            meaning,
            descriptor: None,
            is_live,
            is_bounded,
        });
        std::array::from_fn(|port| self.stream(vec![Outlet { node, port }]))
    }

    fn stream(&mut self, outlets: Vec<Outlet>) -> Stream {
        self.streams.push(outlets);
        Stream(self.streams.len() - 1)
    }
}
