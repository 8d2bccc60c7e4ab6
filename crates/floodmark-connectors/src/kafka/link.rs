//! What all clients of one source or sink share: the properties, and how the broker is doing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use floodmark_base::{Error, Result, bail, error};
use floodmark_net::Failure;
use floodmark_runtime::Context;
use floodmark_runtime::monitor::Outage;
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::BaseProducer;

use super::Properties;
use super::events::{Events, Serve};

pub(super) type Consumer = BaseConsumer<Events>;
pub(super) type Producer = BaseProducer<Events>;

pub(super) const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);
/// Shorter trouble, such as a change of leader, is not worth telling.
const REPORT_AFTER: Duration = Duration::from_secs(2);
/// How long trouble must have lasted for a job that is ending to give up.
const GIVE_UP_AFTER: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Link {
    pub(super) properties: Properties,
    pub(super) context: Context,
    health: Mutex<Health>,
    /// The time-out of the next request, for each action.
    timeouts: Mutex<HashMap<String, Duration>>,
    has_started: AtomicBool,
}

#[derive(Default)]
struct Health {
    was_reached: bool,
    /// Why the broker turns us away, which no retry will change.
    refusal: Option<String>,
    /// What librdkafka last said about a connection.
    last_fault: Option<String>,
    troubled_since: Option<Instant>,
    outage: Option<Outage>,
    outages: u32,
}

impl Link {
    pub(super) fn new(properties: &Properties, context: &Context) -> Arc<Self> {
        Arc::new(Self {
            properties: properties.clone(),
            context: context.clone(),
            health: Mutex::default(),
            timeouts: Mutex::default(),
            has_started: AtomicBool::new(false),
        })
    }

    /// The job is running, so from now on it waits out any outage.
    pub(super) fn note_start(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    /// A new client; see [`Properties::config`]. It connects when it is first used.
    pub(super) fn client<C: FromClientConfigAndContext<Events>>(
        self: &Arc<Self>,
        defaults: &[(&str, &str)],
        required: &[(&str, &str)],
    ) -> Result<C> {
        let mut config = self.properties.config(defaults, required);
        config.set_log_level(RDKafkaLogLevel::Debug).create_with_context(Events::new(self)).map_err(|cause| {
            match cause {
                KafkaError::ClientCreation(reason) | KafkaError::ClientConfig(_, reason, ..) => {
                    error!(Invalid, "the Kafka properties do not work: {reason}")
                }
                other => error!(Invalid, "the Kafka properties do not work: {other}"),
            }
        })
    }

    /// A new client that reads.
    pub(super) fn consumer(
        self: &Arc<Self>,
        defaults: &[(&str, &str)],
        required: &[(&str, &str)],
    ) -> Result<Consumer> {
        let defaults = [&[("check.crcs", "true")], defaults].concat();
        // This limit is for producers, but librdkafka wants it no higher than that of a fetch.
        let fetch_bytes = self.properties.number("fetch.max.bytes").unwrap_or(usize::MAX);
        let message_bytes = self.properties.max_request_bytes().min(fetch_bytes).to_string();
        let own = [
            ("enable.auto.commit", "false"),
            ("allow.auto.create.topics", "false"),
            ("message.max.bytes", message_bytes.as_str()),
            // See `topic_id`.
            ("debug", "metadata"),
        ];
        self.client(&defaults, &[&own, required].concat())
    }

    /// Fails if the broker has refused the login or the TLS handshake.
    pub(super) fn check(&self) -> Result<()> {
        self.health.lock().refusal.as_ref().map_or(Ok(()), |refusal| bail!(Io, "{refusal}"))
    }

    pub(super) fn note_token_failure(&self, failure: &Failure) {
        let mut health = self.health.lock();
        if failure.may_pass {
            health.last_fault = Some(failure.reason.clone());
        } else {
            health.refusal =
                Some(format!("cannot log in to Kafka at {}: {}", self.properties.servers(), failure.reason));
        }
    }

    pub(super) fn is_troubled(&self) -> bool {
        self.health.lock().outage.is_some()
    }

    /// How many outages there have been.
    pub(super) fn outages(&self) -> u32 {
        self.health.lock().outages
    }

    /// The broker has answered.
    pub(super) fn reached(&self) {
        let mut health = self.health.lock();
        (health.was_reached, health.troubled_since, health.last_fault) = (true, None, None);
        health.outage.take().into_iter().for_each(Outage::end);
    }

    /// Something that began at `since` has not succeeded yet. Fails if it is not worth waiting any longer.
    pub(super) fn troubled(&self, since: Instant, symptom: &str) -> Result<()> {
        self.check()?;
        let mut health = self.health.lock();
        let length = health.troubled_since.get_or_insert(since).elapsed();
        let reason = health.last_fault.as_deref().unwrap_or(symptom);
        let text = format!("cannot reach Kafka at {}: {reason}", self.properties.servers());
        if length >= REPORT_AFTER && health.outage.is_none() {
            health.outages += 1;
            health.outage = Some(self.begin_outage(&format!("{text}; retrying")));
        }
        // An abort ends the loops around a request. A thread that outlives the abort must not take it for a failure.
        self.give_up_if_too_long(length, &text)
    }

    pub(super) fn begin_outage(&self, text: &str) -> Outage {
        self.context.monitor.begin_outage(&format!("Kafka at {}", self.properties.servers()), text)
    }

    /// Fails with `trouble` if the workers have been aborted, or it has lasted too long.
    pub(super) fn give_up_if_ending(&self, length: Duration, trouble: &str) -> Result<()> {
        if self.context.control.is_aborted() {
            bail!(Io, "{trouble}");
        }
        self.give_up_if_too_long(length, trouble)
    }

    /// Fails with `trouble` if it has lasted a while and the job has been told to stop, or has yet to start.
    fn give_up_if_too_long(&self, length: Duration, trouble: &str) -> Result<()> {
        if length >= GIVE_UP_AFTER && self.context.control.is_stopping_or_draining() {
            bail!(Io, "{trouble}");
        }
        if length >= self.properties.start_timeout && !self.has_started.load(Ordering::Relaxed) {
            return Err(error!(
                Io,
                "{trouble}; to wait longer at the start, raise 'properties.default.api.timeout.ms'"
            )
            .passing_if(true));
        }
        Ok(())
    }

    /// Makes one attempt at a request, which is given its time-out. `None` if it failed in a way that may pass.
    ///
    /// The time-out starts short, so that an outage is noticed soon, and follows how long the broker takes.
    pub(super) fn attempt<C: Serve, T>(
        &self,
        client: &C,
        action: &str,
        request: impl FnOnce(&C, Duration) -> KafkaResult<T>,
    ) -> Result<Option<T>> {
        let timeout = self.timeouts.lock().get(action).copied().unwrap_or(SHORTEST_TIMEOUT);
        client.renew_token();
        let started = Instant::now();
        let outcome = request(client, timeout);
        let next_timeout = match outcome.as_ref().map_err(KafkaError::rdkafka_error_code) {
            Ok(_) => 3 * started.elapsed(),
            Err(Some(Code::OperationTimedOut)) => 2 * timeout,
            Err(_) => SHORTEST_TIMEOUT,
        };
        let next_timeout = next_timeout.clamp(SHORTEST_TIMEOUT, self.properties.request_timeout());
        self.timeouts.lock().insert(action.to_owned(), next_timeout);
        client.serve();
        match outcome {
            Ok(answer) => {
                self.reached();
                Ok(Some(answer))
            }
            Err(cause) if is_passing(&cause) => self.troubled(started, &describe(&cause)).map(|()| None),
            Err(cause) => self.check().and(Err(failure(action, &cause))),
        }
    }

    /// Repeats a request to `client` until it succeeds or fails for good. `action` follows "cannot".
    pub(super) fn retry<C: Serve, T>(
        &self,
        client: &C,
        action: &str,
        mut request: impl FnMut(&C, Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        self.persist(action, || self.attempt(client, action, &mut request))
    }

    /// Repeats `attempt` until it gives something.
    pub(super) fn persist<T>(
        &self,
        action: &str,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            if let Some(answer) = attempt()? {
                return Ok(answer);
            }
            // The broker may answer other requests all the while.
            self.give_up_if_ending(
                started.elapsed(),
                &format!("cannot {action}: Kafka is not ready for it"),
            )?;
            std::thread::sleep(RETRY_PAUSE);
        }
    }

    /// Takes what librdkafka says about a connection.
    pub(super) fn note_error(&self, error: &KafkaError, reason: &str) {
        let mut health = self.health.lock();
        let servers = self.properties.servers();
        // The part in brackets is about librdkafka's inner state.
        let reason = reason.split(" (after ").next().unwrap_or(reason);
        // A broker that goes down in mid-handshake looks like one that refuses, so a working login is trusted.
        // A token may have run out while its client was idle.
        let has_tokens = self.properties.tokens.is_some();
        let is_final = !health.was_reached || (reason.contains("Authentication failed") && !has_tokens);
        match error.rdkafka_error_code() {
            Some(Code::Authentication | Code::SaslAuthenticationFailed) if is_final && has_tokens => {
                health.refusal = Some(format!(
                    "Kafka at {servers} refused the token: check its client, scope and rights ({reason})"
                ));
            }
            Some(Code::Authentication | Code::SaslAuthenticationFailed) if is_final => {
                let user = self.properties.get("sasl.username").unwrap_or_default();
                health.refusal = Some(format!(
                    "Kafka at {servers} refused the login of '{user}': check the user name, the password and \
                     'properties.sasl.mechanism' ({reason})"
                ));
            }
            Some(Code::SSL) if is_final => {
                health.refusal = Some(format!(
                    "the TLS handshake with Kafka at {servers} failed: check 'properties.security.protocol' and \
                     'properties.ssl.truststore.location' ({reason})"
                ));
            }
            Some(Code::AllBrokersDown) => {}
            _ => health.last_fault = Some(reason.to_owned()),
        }
    }
}

fn is_passing(cause: &KafkaError) -> bool {
    if let KafkaError::Transaction(cause) = cause {
        return cause.is_retriable();
    }
    matches!(
        cause.rdkafka_error_code(),
        Some(
            Code::AllBrokersDown
                | Code::BrokerNotAvailable
                | Code::BrokerTransportFailure
                | Code::CoordinatorLoadInProgress
                | Code::CoordinatorNotAvailable
                | Code::DestroyBroker
                | Code::FencedLeaderEpoch
                | Code::KafkaStorageError
                | Code::LeaderNotAvailable
                | Code::NetworkException
                | Code::NotCoordinator
                | Code::NotLeaderForPartition
                | Code::OffsetNotAvailable
                | Code::OperationTimedOut
                | Code::ReplicaNotAvailable
                | Code::RequestTimedOut
                | Code::Resolve
                | Code::TimedOutQueue
                | Code::UnknownLeaderEpoch
                | Code::UnstableOffsetCommit
                | Code::WaitingForCoordinator
        )
    )
}

pub(super) fn describe(cause: &KafkaError) -> String {
    match (cause, cause.rdkafka_error_code()) {
        (KafkaError::Transaction(cause), _) => cause.string(),
        (_, Some(code)) => code.to_string(),
        (_, None) => cause.to_string(),
    }
}

pub(super) fn failure(action: &str, cause: &KafkaError) -> Error {
    let error = error!(Io, "cannot {action}: {}", describe(cause));
    let needs_abort = matches!(cause, KafkaError::Transaction(cause) if cause.txn_requires_abort());
    error.passing_if(is_passing(cause) || needs_abort)
}
