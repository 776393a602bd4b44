//! What can go wrong, as data.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{Moment, Operation, Seam, Target, is_default};
use crate::Name;

/// One thing that goes wrong, at a time or at a seam.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// What happens.
    pub kind: FaultKind,
    /// The process that it hits, or whose seam fires it.
    pub target: Option<Target>,
    /// When it fires. With a seam, the earliest time.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "is_default")]
    pub at: Duration,
    /// It fires just before this call.
    pub before: Option<Operation>,
    /// It fires while this call is on its way.
    pub during: Option<Operation>,
    /// It fires once this call has succeeded.
    pub after: Option<Operation>,
    /// It lets this many visits pass first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip: u32,
    /// It fires at this many visits. By default once, or for a message at every try.
    pub times: Option<u32>,
    /// How long it lasts. By default a second, or for a call no time at all.
    #[serde(default, rename = "for", with = "humantime_serde")]
    pub lasts: Option<Duration>,
    /// It never ends, so the other processes must do the work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forever: bool,
    /// It excuses no delay, so the system must work around it while it lasts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerated: bool,
    /// The server whose link it affects, if not both.
    pub peer: Option<Server>,
    /// The direction that it affects, if not both.
    pub direction: Option<Direction>,
    /// The topic that it affects.
    pub topic: Option<Name>,
    /// The transfer whose first message it affects.
    pub transfer: Option<u32>,
    /// The size of a delay or a clock's step.
    #[serde(default, with = "humantime_serde")]
    pub by: Option<Duration>,
    /// The clock steps back, not forward.
    #[serde(default, skip_serializing_if = "is_default")]
    pub back: bool,
    /// The speed of a skewed clock, in percent of the true one.
    pub speed: Option<u16>,
}

/// A server that the processes share.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Server {
    /// The database.
    Database,
    /// The broker.
    Broker,
}

/// One way of a link.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    /// To the server.
    Requests,
    /// From the server.
    Replies,
}

/// What happens.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind {
    /// The process is killed, and restarts when the fault ends.
    Crash,
    /// The process is asked to stop, and restarts when the fault ends.
    Stop,
    /// The process is frozen.
    Pause,
    /// The process's link drops everything, with no error.
    Partition,
    /// The process's link is slower `by` some time.
    Delay,
    /// The process's time of day is off `by` some time.
    ClockStep,
    /// The process's timers run at another `speed`.
    ClockSkew,

    /// The database ends its sessions and refuses connections.
    DatabaseOutage,
    /// The same, and it loses what was not durable, and hands out sequences again.
    DatabaseCrash,
    /// The database's clock is off `by` some time.
    DatabaseClockStep,
    /// The broker ends its sessions and refuses connections.
    BrokerOutage,
    /// The same, and it loses what it had not confirmed.
    BrokerCrash,
    /// The broker holds every publish, and takes it when the fault ends.
    BrokerBlock,
    /// The broker takes every consumer's share away and deals again.
    Rebalance,

    /// The topic does not exist.
    MissingTopic,
    /// Half of the topic's partitions have no leader, or its queue is full and refuses at random.
    ChokeTopic,

    /// The call fails without reaching the server.
    FailCall,
    /// The database aborts the call as a deadlock's victim.
    Deadlock,
    /// The call fails, and reaches the server when the fault ends.
    LateRequest,
    /// The call succeeds, and its caller gets an error when the fault ends.
    LoseReply,
    /// The call stands still.
    Stall,
    /// A received batch also holds foreign messages with missing, repeated and null headers.
    OddMessages,

    /// The broker refuses the message for now.
    Refuse,
    /// The broker refuses the message for good.
    Reject,
    /// The broker has no route for the message.
    Unroutable,
    /// The broker never answers about the message.
    HangSend,
    /// The handler does its work and then fails.
    HandlerFail,
    /// The handler does its work and then refuses the message for good.
    HandlerReject,
    /// The handler does its work and then panics.
    HandlerPanic,
    /// The handler never returns.
    HandlerHang,
    /// The handler kills its process, which restarts when the fault ends.
    HandlerCrash,
}

/// What a kind of fault hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultFamily {
    /// A process, or its links.
    Process,
    /// A server.
    Server,
    /// One topic.
    Topic,
    /// One call.
    Call,
    /// One message, at the broker.
    Send,
    /// One message, in a handler.
    Handler,
}

impl FaultFamily {
    /// Whether it hits one message.
    pub fn is_message(self) -> bool {
        matches!(self, Self::Send | Self::Handler)
    }
}

impl FaultKind {
    /// What it hits.
    pub fn family(self) -> FaultFamily {
        use FaultKind::*;
        match self {
            Crash | Stop | Pause | Partition | Delay | ClockStep | ClockSkew => {
                FaultFamily::Process
            }
            DatabaseOutage | DatabaseCrash | DatabaseClockStep | BrokerOutage | BrokerCrash
            | BrokerBlock | Rebalance => FaultFamily::Server,
            MissingTopic | ChokeTopic => FaultFamily::Topic,
            FailCall | Deadlock | LateRequest | LoseReply | Stall | OddMessages => {
                FaultFamily::Call
            }
            Refuse | Reject | Unroutable | HangSend => FaultFamily::Send,
            HandlerFail | HandlerReject | HandlerPanic | HandlerHang | HandlerCrash => {
                FaultFamily::Handler
            }
        }
    }

    /// Whether it can fire at `seam`.
    pub fn fits(self, Seam(moment, operation): Seam) -> bool {
        use {FaultKind::*, Moment::*, Operation::*};
        let is_write = matches!(
            operation,
            Commit
                | Heartbeat
                | Claim
                | Delete
                | Park
                | Release
                | Leave
                | Admit
                | Promote
                | Complete
                | Publish
        );
        match self {
            FailCall => moment == Before,
            Deadlock => moment == Before && operation.server() == Server::Database,
            LateRequest => moment == Before && is_write,
            LoseReply => moment == After,
            OddMessages => (moment, operation) == (After, Receive),
            _ => !self.family().is_message(),
        }
    }

    /// Whether it may delay messages other than its own.
    pub(crate) fn excuses_delay(self) -> bool {
        self == Self::HandlerCrash || !(self.family().is_message() || self == Self::OddMessages)
    }

    /// Whether the broker may get a message twice because of it.
    pub(crate) fn excuses_repeats(self) -> bool {
        use FaultKind::*;
        !self.family().is_message()
            && !matches!(self, Stop | Deadlock | ClockStep | Rebalance | OddMessages)
    }
}

impl Fault {
    /// A fault of this kind, with nothing else said.
    pub fn new(kind: FaultKind) -> Self {
        Self {
            kind,
            target: None,
            at: Duration::ZERO,
            before: None,
            during: None,
            after: None,
            skip: 0,
            times: None,
            lasts: None,
            forever: false,
            tolerated: false,
            peer: None,
            direction: None,
            topic: None,
            transfer: None,
            by: None,
            back: false,
            speed: None,
        }
    }

    /// The seam at which it fires, if it has one.
    pub fn seam(&self) -> Option<Seam> {
        let at = |moment, operation: Option<_>| Some(Seam(moment, operation?));
        (at(Moment::Before, self.before).or(at(Moment::During, self.during)))
            .or(at(Moment::After, self.after))
    }

    /// Makes it fire at `seam`.
    pub fn at_seam(mut self, Seam(moment, operation): Seam) -> Self {
        let at = |this| (moment == this).then_some(operation);
        (self.before, self.during) = (at(Moment::Before), at(Moment::During));
        self.after = at(Moment::After);
        self
    }

    /// The links that it affects.
    pub fn links(&self) -> impl Iterator<Item = (Server, Direction)> {
        let servers = Server::VARIANTS.iter().filter(|&&one| self.peer.is_none_or(|it| it == one));
        servers.flat_map(|&server| {
            let ways = Direction::VARIANTS.iter();
            ways.filter(|&&one| self.direction.is_none_or(|it| it == one))
                .map(move |&way| (server, way))
        })
    }

    /// How far it moves a clock, in microseconds.
    pub fn step_micros(&self) -> i64 {
        self.by.unwrap_or_default().as_micros() as i64 * if self.back { -1 } else { 1 }
    }

    pub(crate) fn duration(&self) -> Duration {
        let is_brief = self.kind.family() == FaultFamily::Call || self.kind == FaultKind::Rebalance;
        self.lasts.unwrap_or(if is_brief { Duration::ZERO } else { Duration::from_secs(1) })
    }
}
