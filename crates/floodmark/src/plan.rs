//! A job while it is being described. It becomes the runtime's graph, or is run by the test harness.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

use floodmark_base::{AnyBatch, bail, error};
use floodmark_runtime::{
    Context, Graph, Operator, OperatorSpec, Settings, Sink, Source, SourceSpec, Stream, Transform,
    TransformOutput, TransformSpec, WatermarkGenerator, WatermarkSettings, WatermarkSpec,
};
use floodmark_time::EpochMillis;

use crate::advice::{LatenessCheck, Undelayed};
use crate::collector::SideOutput;
use crate::{Error, Result};

/// One output of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Outlet {
    pub(crate) node: usize,
    pub(crate) port: usize,
}

/// Makes a worker's instance of a node, given the side outputs that have readers.
pub(crate) type Factory<T> = Box<dyn Fn(&Context, &[SideOutput]) -> Box<T> + Send + Sync>;

/// Runs of a batch's rows, each with the watermark just before it.
pub(crate) type WatermarkRuns<'a> = &'a [(Range<usize>, EpochMillis)];

/// A [`Transform`] that is given its watermarks, so that the test harness can give them too.
pub(crate) trait Step {
    fn apply(
        &mut self,
        batch: AnyBatch,
        watermarks: WatermarkRuns<'_>,
        output: &mut TransformOutput,
    ) -> Result<()>;
}

type AddSubgraph = Box<dyn FnOnce(&mut Graph, &[Stream], &mut Settings) -> Result<Stream>>;

/// Adds an operator's input with its exchange, and any node of its name that goes in front of it.
pub(crate) type Connect = Box<dyn FnOnce((&mut Graph, &str), (OperatorSpec, Stream)) -> OperatorSpec>;

pub(crate) enum Kind {
    Source {
        source: Arc<dyn Source>,
        /// Whether its records exist only as they come, as a socket's do, so that it has no present end.
        is_feed: bool,
    },
    Watermarks {
        settings: WatermarkSettings,
        factory: Factory<dyn WatermarkGenerator>,
        gather: fn(WatermarkSpec) -> WatermarkSpec,
        /// Cuts rows off the front of a batch, so that the test harness can put watermarks between them.
        take_front: fn(&mut AnyBatch, usize) -> Result<AnyBatch>,
        /// `None` if its timestamps come from the clock, so that there is nothing to advise on.
        undelayed: Option<Undelayed>,
    },
    Step {
        factory: Factory<dyn Step>,
        reads_watermarks: bool,
    },
    Operator {
        /// What its state is, which names it in checkpoints unless it has a uid.
        state_name: String,
        factory: Factory<dyn Operator>,
        connect: Connect,
        /// `None` if the watermark does not matter to it.
        check: Option<LatenessCheck>,
    },
    Sink(Arc<dyn Sink>),
    /// Nodes that another front end adds. It gets the main outputs of all earlier nodes, and returns its own.
    #[cfg_attr(not(feature = "sql"), expect(dead_code))]
    Subgraph(AddSubgraph),
}

impl Kind {
    /// Whether checkpoints know it by its node's name, unless that has a uid.
    fn has_state_by_name(&self) -> bool {
        matches!(self, Self::Source { .. } | Self::Watermarks { .. } | Self::Sink(_))
    }
}

/// The side outputs that a node can write to.
#[derive(Clone, Copy)]
pub(crate) enum Writes {
    Only(Option<SideOutput>),
    Any,
}

pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) uid: Option<String>,
    /// A sink's folder or topic, which tells it from others of its kind unless it has been given a name.
    pub(crate) destination: Option<String>,
    /// For [`Graph::identify`]. It is set when the plan is finished.
    pub(crate) identity: Option<String>,
    /// The outlets whose union it reads.
    pub(crate) inputs: Vec<Outlet>,
    pub(crate) kind: Kind,
    pub(crate) writes: Writes,
    /// Those that have readers, from port 1 on.
    pub(crate) side_outputs: Vec<SideOutput>,
}

impl Node {
    pub(crate) fn new(name: impl Into<String>, kind: Kind) -> Self {
        let (writes, side_outputs) = (Writes::Only(None), Vec::new());
        let (uid, destination, identity, inputs) = Default::default();
        Self { name: name.into(), uid, destination, identity, inputs, kind, writes, side_outputs }
    }

    /// What is left of it without the line of its call and its number among equal names. Code that is added before
    /// it changes both, and would make a new operator pass for an old one of the same name.
    fn lasting_identity(&self) -> Option<String> {
        self.uid.clone().or_else(|| match (&self.kind, &self.destination) {
            (Kind::Sink(_), Some(destination)) => Some(format!("{} {destination}", self.name)),
            (Kind::Sink(_), None) => Some(self.name.clone()),
            (Kind::Operator { state_name, .. }, _) => Some(state_name.clone()),
            (Kind::Step { .. } | Kind::Watermarks { .. }, _) => Some(String::new()),
            (Kind::Source { .. } | Kind::Subgraph(_), _) => None,
        })
    }

    pub(crate) fn writing(self, writes: Writes) -> Self {
        Self { writes, ..self }
    }
}

/// A name for messages, such as `map at main.rs:12`, with the line of the user's call.
#[track_caller]
pub(crate) fn located(what: &str) -> String {
    let caller = Location::caller();
    let file = caller.file().rsplit(['/', '\\']).next().unwrap_or_default();
    format!("{what} at {file}:{}", caller.line())
}

#[derive(Default)]
struct Draft {
    nodes: Vec<Node>,
    /// The first mistake. Building goes on, so that streams need not be results.
    error: Option<Error>,
    /// The SQL jobs that are part of it.
    #[cfg(feature = "sql")]
    sql_jobs: Vec<floodmark_sql::planner::Job>,
}

/// The nodes so far, shared by an environment and its streams. A node comes after those it reads.
#[derive(Clone, Default)]
pub(crate) struct Plan(Rc<RefCell<Draft>>);

impl Plan {
    pub(crate) fn add(&self, node: Node) -> usize {
        let nodes = &mut self.0.borrow_mut().nodes;
        nodes.push(node);
        nodes.len() - 1
    }

    pub(crate) fn refuse(&self, error: Error) {
        self.0.borrow_mut().error.get_or_insert(error);
    }

    /// Makes sure that a SQL job can run beside those that are part of this one, and takes note of it.
    #[cfg(feature = "sql")]
    pub(crate) fn admit_sql_job(&self, job: &floodmark_sql::planner::Job) -> Result<()> {
        let jobs = &mut self.0.borrow_mut().sql_jobs;
        if let Some(table) = jobs.iter().find_map(|earlier| earlier.holds_up(job)) {
            bail!(
                Invalid,
                "this statement uses `{}`, so it must wait until an earlier one has finished with that data, but \
                 all statements of an environment run at the same time; pass the earlier one to run_script, which \
                 runs it at once",
                table.name
            );
        }
        jobs.push(job.clone());
        Ok(())
    }

    /// Takes the outcome of a `validate` method.
    #[track_caller]
    pub(crate) fn check(&self, what: &str, outcome: Result<(), String>) {
        if let Err(problem) = outcome {
            self.refuse(error!(Invalid, "{}: {problem}", located(what)));
        }
    }

    /// Whether any node upstream makes watermarks, or is an input of the test harness.
    pub(crate) fn has_watermarks(&self, outlets: &[Outlet]) -> bool {
        let mut found: Vec<bool> = Vec::new();
        for node in &self.0.borrow().nodes {
            found.push(match &node.kind {
                Kind::Source { source, .. } => source.emits_watermarks(),
                Kind::Watermarks { .. } => true,
                _ => {
                    node.inputs.is_empty()
                        || node.inputs.iter().any(|input| found.get(input.node) == Some(&true))
                }
            });
        }
        outlets.iter().any(|outlet| found.get(outlet.node) == Some(&true))
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    /// Changes a node. There is none if the job has started, or its source was refused.
    pub(crate) fn edit<R>(&self, node: usize, change: impl FnOnce(&mut Node) -> R) -> Option<R> {
        self.0.borrow_mut().nodes.get_mut(node).map(change)
    }

    pub(crate) fn finish(&self) -> Result<Vec<Node>> {
        let Draft { mut nodes, error, .. } = self.0.take();
        error.map_or(Ok(()), Err)?;
        let mut uids = HashSet::new();
        if let Some(uid) = nodes.iter().filter_map(|node| node.uid.as_ref()).find(|uid| !uids.insert(*uid)) {
            bail!(Invalid, "two operators have the uid {uid:?}; give each its own");
        }
        nodes.iter_mut().for_each(|node| node.identity = node.lasting_identity());
        name_uniquely(&mut nodes);
        Ok(nodes)
    }
}

/// Gives each source, generator and sink a name and a uid of its own. Its name serves as the uid that it lacks.
fn name_uniquely(nodes: &mut [Node]) {
    let numbered = |counts: &mut HashMap<String, usize>, name: &str| {
        let count = *counts.entry(name.to_owned()).and_modify(|count| *count += 1).or_insert(1);
        if count == 1 { name.to_owned() } else { format!("{name} {count}") }
    };
    let (mut names, mut uids) = (HashMap::new(), HashMap::new());
    for node in nodes.iter_mut().filter(|node| node.kind.has_state_by_name()) {
        node.uid = Some(numbered(&mut uids, node.uid.as_ref().unwrap_or(&node.name)));
        node.name = numbered(&mut names, &node.name);
    }
}

/// For each node, the sources that its records come from.
pub(crate) fn upstream_sources(nodes: &[Node]) -> Vec<BTreeSet<usize>> {
    let mut all: Vec<BTreeSet<usize>> = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let itself = matches!(node.kind, Kind::Source { .. }).then_some(index);
        all.push(node.inputs.iter().flat_map(|input| &all[input.node]).copied().chain(itself).collect());
    }
    all
}

pub(crate) fn into_graph(nodes: Vec<Node>, settings: &mut Settings) -> Result<Graph> {
    let mut graph = Graph::default();
    let mut outputs: Vec<Stream> = Vec::new();
    for Node { name, uid, identity, inputs, kind, side_outputs, .. } in nodes {
        let inputs: Vec<_> =
            inputs.iter().map(|outlet| graph.port(outputs[outlet.node], outlet.port)).collect();
        let input = graph.union(&inputs);
        let state_name = uid.clone().filter(|_| kind.has_state_by_name());
        outputs.push(match kind {
            Kind::Source { source, .. } => {
                graph.source(&name, SourceSpec { source, declaration_index: 0 }).rows
            }
            Kind::Watermarks { settings, factory, gather, .. } => {
                let spec = WatermarkSpec::new(settings, move |context| Ok(factory(context, &[])));
                graph.watermarks(&name, input, gather(spec))
            }
            Kind::Step { factory, reads_watermarks } => {
                let spec = TransformSpec::new(move |context| {
                    Ok(Box::new(StepTransform { step: factory(context, &side_outputs), reads_watermarks }))
                });
                graph.transform(&name, input, if reads_watermarks { spec.reading_watermarks() } else { spec })
            }
            Kind::Operator { state_name, factory, connect, .. } => {
                let state_name = uid.unwrap_or(state_name);
                let spec = OperatorSpec::new(state_name, move |context| Ok(factory(context, &side_outputs)));
                let spec = connect((&mut graph, &name), (spec, input));
                graph.operator(&name, spec)
            }
            Kind::Subgraph(add) => add(&mut graph, &outputs, settings)?,
            Kind::Sink(sink) => {
                graph.sink(&name, input, sink);
                input
            }
        });
        if let Some(state_name) = state_name {
            graph.name_state(state_name);
        }
        if let Some(identity) = identity {
            graph.identify(identity);
        }
    }
    Ok(graph)
}

struct StepTransform {
    step: Box<dyn Step>,
    reads_watermarks: bool,
}

impl Transform for StepTransform {
    fn apply(&mut self, batch: AnyBatch, output: &mut TransformOutput) -> Result<()> {
        let watermarks: Vec<_> =
            if self.reads_watermarks { output.watermarks().collect() } else { Vec::new() };
        self.step.apply(batch, &watermarks, output)
    }
}
