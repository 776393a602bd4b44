//! Refuses values that parse and still cannot work.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Fault, FaultFamily, FaultKind, Operation, Role, Scenario, Seam, Transfer};
use crate::bank::RECEIPTS_TOPIC;
use crate::{OperatorPolicy, shop};

const DURATION_MAX: Duration = Duration::from_hours(24);
const INSTANCES_MAX: u8 = 16;
const TOPICS_MAX: usize = 500;
const TRANSFERS_MAX: u32 = 100_000;
const FAULTS_MAX: u32 = 10_000;
const PADDING_MAX: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub(super) enum Step {
    Key(&'static str),
    Index(usize),
}

pub(super) struct Mistake {
    pub path: Vec<Step>,
    pub cause: String,
}

/// The table in which mistakes are looked for.
struct Table(Vec<Step>);

impl Table {
    fn named(name: &'static str) -> Self {
        Self(vec![Step::Key(name)])
    }

    fn item(list: &'static str, index: usize) -> Self {
        Self(vec![Step::Key(list), Step::Index(index)])
    }

    fn require(&self, holds: bool, key: &'static str, rule: &str) -> Result<(), Mistake> {
        let path = || [&self.0[..], &[Step::Key(key)]].concat();
        holds
            .then_some(())
            .ok_or_else(|| Mistake { path: path(), cause: format!("`{key}` {rule}") })
    }
}

impl Scenario {
    /// Whether a file with this content would be accepted.
    pub fn is_valid(&self) -> bool {
        self.validate().is_ok()
    }

    pub(super) fn validate(&self) -> Result<(), Mistake> {
        let root = Table(Vec::new());
        let is_sane = !self.duration.is_zero() && self.duration <= DURATION_MAX;
        root.require(is_sane, "duration", "must be above zero and at most a day")?;
        root.require(self.linger <= DURATION_MAX, "linger", "must be at most a day")?;
        let within_a_day = self.expect.within.is_none_or(|within| within <= DURATION_MAX);
        Table::named("expect").require(within_a_day, "within", "must be at most a day")?;
        if let Err(invalid) = self.settings.check() {
            let rule = format!("must be {}", invalid.rule);
            Table::named("settings").require(false, invalid.name, &rule)?;
        }
        self.validate_topics(&root)?;
        self.validate_processes()?;
        self.validate_features()?;
        self.validate_draw()?;
        self.validate_saga(&root)?;

        let mut numbers = BTreeSet::new();
        for (index, transfer) in self.transfers.iter().enumerate() {
            let table = Table::item("transfers", index);
            let number = transfer.number.unwrap_or(index as u32 + 1);
            table.require(number <= u32::MAX / 2, "number", "is too large")?;
            table.require(numbers.insert(number), "number", "is that of another transfer")?;
            self.validate_transfer(transfer, &table)?;
        }
        let first_drawn = numbers.last().map_or(1, |last| last + 1);
        numbers.extend(first_drawn..first_drawn + self.draw.transfers);
        let rule = "is empty: list some, or set `transfers` under `[draw]`";
        root.require(!numbers.is_empty(), "transfers", rule)?;

        for (index, fault) in self.faults.iter().enumerate() {
            let table = Table::item("faults", index);
            let exists = fault.transfer.is_none_or(|number| numbers.contains(&number));
            table.require(exists, "transfer", "names no transfer")?;
            validate_fault_keys(fault, &table)?;
            self.validate_fault_values(fault, &table)?;
        }
        Ok(())
    }

    fn validate_topics(&self, root: &Table) -> Result<(), Mistake> {
        let count_fits = (1..=TOPICS_MAX).contains(&self.topics.len());
        root.require(count_fits, "topics", "must name between 1 and 500 topics")?;
        let is_portable = |topic: &str| {
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
            (1..=100).contains(&topic.len()) && topic.bytes().all(plain)
        };
        let portable = self.topics.iter().all(|topic| is_portable(topic));
        root.require(portable, "topics", "must each be 1 to 100 letters, digits or hyphens")?;
        let mut seen = BTreeSet::from([RECEIPTS_TOPIC]);
        let distinct = self.topics.iter().all(|topic| seen.insert(topic));
        root.require(distinct, "topics", "must differ from each other, and from `receipts`")
    }

    fn validate_processes(&self) -> Result<(), Mistake> {
        let (table, processes) = (Table::named("processes"), &self.processes);
        for &role in <Role as strum::VariantArray>::VARIANTS {
            table.require(
                processes.count(role) <= INSTANCES_MAX,
                role.into(),
                "must be at most 16",
            )?;
        }
        table.require(processes.app > 0, "app", "must be at least 1")?;
        let only_listens = !self.features.listeners.is_empty()
            && !self.receipts
            && processes.consumers().all(|role| self.features.listens(role));
        let rule = "must be at least 1, unless `embedded_relay` is set or there are only listeners";
        table.require(self.publishes() || only_listens, "relay", rule)
    }

    fn validate_features(&self) -> Result<(), Mistake> {
        let (table, features) = (Table::named("features"), &self.features);
        let can_listen = |&role: &Role| features.listens(role) && !features.has_own_loop(role);
        let listeners = self.processes.consumers().filter(can_listen).count();
        let rule = "must each name, once, a consumer that runs and has no loop of its own";
        table.require(listeners == features.listeners.len(), "listeners", rule)?;
        let is_listed = features.second_broker.as_ref().is_none_or(|it| self.topics.contains(it));
        table.require(is_listed, "second_broker", "is not among the `topics`")?;
        let are_listed = self.settings.topics.keys().all(|it| self.topics.contains(&it.into()));
        Table::named("settings").require(are_listed, "topics", "must be among the `topics`")
    }

    fn validate_saga(&self, root: &Table) -> Result<(), Mistake> {
        for role in Role::CONSUMERS {
            let (runs, is_sagas) = (self.processes.count(role) > 0, shop::SERVICES.contains(&role));
            let (fits, rule) = match (self.saga, is_sagas) {
                (Some(_), true) => (runs, "must be at least 1, with a `saga`"),
                (Some(_), false) => (!runs, "must be 0, with a `saga`"),
                (None, _) => (!(runs && is_sagas), "needs a `saga`"),
            };
            Table::named("processes").require(fits, role.into(), rule)?;
        }
        let Some(saga) = self.saga else { return Ok(()) };
        root.require(
            self.features == Default::default(),
            "features",
            "are the bank's, not a saga's",
        )?;
        let in_time = saga.timeout <= self.duration;
        Table::named("saga").require(in_time, "timeout", "must be at most the `duration`")?;
        let rule = format!("must be the saga's: {:?}", shop::topics());
        root.require(self.topics == shop::topics(), "topics", &rule)?;
        let replays = self.operator == OperatorPolicy::Replay;
        root.require(replays, "operator", "must replay, since a saga needs every message")?;
        let rule = "draws a bank, and so cannot go with a `saga`";
        Table::named("draw").require(!self.draw.everything, "everything", rule)
    }

    fn validate_draw(&self) -> Result<(), Mistake> {
        let (table, draw) = (Table::named("draw"), &self.draw);
        table.require(draw.transfers <= TRANSFERS_MAX, "transfers", "must be at most 100,000")?;
        table.require(draw.faults <= FAULTS_MAX, "faults", "must be at most 10,000")?;
        table.require(draw.scheduled <= 100, "scheduled", "must be at most 100")?;
        table.require(draw.accounts >= 1, "accounts", "must be at least 1")?;
        table.require(draw.padding <= PADDING_MAX, "padding", "must be at most 1 MiB")?;
        let in_time = draw.within.is_none_or(|within| within <= self.duration);
        table.require(in_time, "within", "must be at most the `duration`")?;
        let is_open = self.transfers.is_empty() && self.faults.is_empty();
        table.require(
            !draw.everything || is_open,
            "everything",
            "leaves no transfer or fault to list",
        )
    }

    fn validate_transfer(&self, transfer: &Transfer, table: &Table) -> Result<(), Mistake> {
        table.require(transfer.at < self.duration, "at", "must be before the `duration` ends")?;
        let ends_in_time = transfer.open_for <= self.duration - transfer.at;
        table.require(ends_in_time, "open_for", "must end within the `duration`")?;
        let time_left = self.duration - transfer.at - transfer.open_for;
        let is_due_in_time = transfer.delay.is_none_or(|delay| delay <= time_left);
        table.require(is_due_in_time, "delay", "must end within the `duration`")?;
        if let Some(cancel) = transfer.cancel {
            table.require(transfer.delay.is_some(), "cancel", "needs a `delay`")?;
            let ends_in_time = cancel.after.saturating_add(cancel.open_for) <= time_left;
            table.require(ends_in_time, "cancel", "must end within the `duration`")?;
        }
        let is_noticed = transfer.flaw.is_none() || self.features.buries_flaws();
        table.require(is_noticed, "flaw", "needs `typed` handlers in every consumer")?;
        table.require(transfer.parts >= 1, "parts", "must be at least 1")?;
        table.require(transfer.padding <= PADDING_MAX, "padding", "must be at most 1 MiB")?;
        let is_listed = transfer.topic.as_ref().is_none_or(|topic| self.topics.contains(topic));
        table.require(is_listed, "topic", "is not among the `topics`")
    }

    fn validate_fault_values(&self, fault: &Fault, table: &Table) -> Result<(), Mistake> {
        table.require(fault.at < self.duration, "at", "must be before the `duration` ends")?;
        for (key, time) in [("for", fault.lasts), ("by", fault.by)] {
            table.require(
                time.is_none_or(|time| time <= DURATION_MAX),
                key,
                "must be at most a day",
            )?;
        }
        table.require(fault.times != Some(0), "times", "must be at least 1")?;
        let speed_fits = fault.speed.is_none_or(|speed| (25..=400).contains(&speed));
        table.require(speed_fits, "speed", "must be between 25 and 400")?;
        let is_listed = fault.topic.as_ref().is_none_or(|topic| self.topics.contains(topic));
        table.require(is_listed, "topic", "is not among the `topics`")?;
        let names_no_broker = fault.kind == FaultKind::BrokerOutage
            && fault.topic.is_some()
            && fault.topic != self.features.second_broker;
        table.require(!names_no_broker, "topic", "is not that of the `second_broker`")?;

        let is_named = |process| fault.target.is_none_or(|target| target.includes(process));
        let roles: Vec<_> =
            self.processes.all().filter(|&one| is_named(one)).map(|one| one.role).collect();
        table.require(!roles.is_empty(), "target", "names no process of this scenario")?;
        let operation = match fault.kind.family() {
            FaultFamily::Send => Operation::Publish,
            FaultFamily::Handler => Operation::Handle,
            _ => match fault.seam() {
                Some(Seam(_, operation)) => operation,
                None => return Ok(()),
            },
        };
        let makes = |role| self.makes(role, operation);
        let rule = format!("names no process that makes the call `{operation}`");
        table.require(roles.into_iter().any(makes), "target", &rule)
    }
}

/// Checks that a fault has each key that its kind needs, and none that it would ignore.
fn validate_fault_keys(fault: &Fault, table: &Table) -> Result<(), Mistake> {
    use FaultKind::*;
    let (kind, family, seam) = (fault.kind, fault.kind.family(), fault.seam());
    let seams = [("before", fault.before), ("during", fault.during), ("after", fault.after)];
    for (nth, (key, _)) in seams.iter().filter(|(_, call)| call.is_some()).enumerate() {
        table.require(nth == 0, key, "is a second seam, and a fault has one")?;
        let fits = seam.is_some_and(|seam| kind.fits(seam));
        table.require(fits, key, &format!("is no seam at which `{kind}` can fire"))?;
    }
    let rule = format!("`{kind}` needs a seam: `before`, `during` or `after`");
    table.require(seam.is_some() || family != FaultFamily::Call, "kind", &rule)?;

    let is_visited = seam.is_some() || family.is_message();
    let hits_process = family == FaultFamily::Process;
    let is_link = matches!(kind, Partition | Delay);
    let is_step = matches!(kind, ClockStep | DatabaseClockStep);
    let has_end = !fault.forever && (!family.is_message() || kind == HandlerCrash);
    let can_stay = matches!(kind, Crash | Stop | Pause | Partition | ClockStep);
    let needs_by = is_step || kind == Delay;
    let has_topic = family == FaultFamily::Topic;
    for (key, is_given, is_allowed, is_needed) in [
        ("target", fault.target.is_some(), hits_process || is_visited, hits_process && !is_visited),
        ("skip", fault.skip > 0, is_visited, false),
        ("times", fault.times.is_some(), is_visited, false),
        ("forever", fault.forever, can_stay, false),
        ("for", fault.lasts.is_some(), has_end, false),
        ("peer", fault.peer.is_some(), is_link, false),
        ("direction", fault.direction.is_some(), is_link, false),
        ("topic", fault.topic.is_some(), has_topic || kind == BrokerOutage, has_topic),
        ("transfer", fault.transfer.is_some(), family.is_message(), family.is_message()),
        ("by", fault.by.is_some(), needs_by, needs_by),
        ("back", fault.back, is_step, false),
        ("speed", fault.speed.is_some(), kind == ClockSkew, kind == ClockSkew),
    ] {
        table.require(is_allowed || !is_given, key, &format!("means nothing for this `{kind}`"))?;
        table.require(
            is_given || !is_needed,
            key,
            &format!("is missing, and `{kind}` needs it"),
        )?;
    }
    Ok(())
}
