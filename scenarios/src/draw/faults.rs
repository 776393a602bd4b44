//! Draws what goes wrong.

use std::time::Duration;

use strum::VariantArray;

use super::Dice;
use crate::{
    Direction, Fault, FaultFamily, FaultKind, Moment, Operation, Process, Role, Scenario, Seam,
    Server, Target,
};

/// The calls around which most bugs live, and so most faults.
const BUSY_OPERATIONS: [Operation; 6] = [
    Operation::Publish,
    Operation::Delete,
    Operation::Park,
    Operation::Complete,
    Operation::Admit,
    Operation::Read,
];

pub(super) fn draw(scenario: &mut Scenario, dice: &mut Dice) {
    if scenario.draw.faults == 0 {
        return;
    }
    // With every kind on, each run would be the same blur. A few kinds at a time go deeper.
    let mut kinds = scenario.draw.kinds.clone();
    // One fault that excuses repeats excuses them all, so some runs have none of those.
    let is_gentle = dice.chance(0.25);
    let share = if is_gentle { 0.5 } else { dice.pick(&[0.15, 0.3, 0.6]) };
    while kinds.is_empty() {
        let allowed =
            FaultKind::VARIANTS.iter().filter(|kind| !is_gentle || !kind.excuses_repeats());
        kinds.extend(allowed.filter(|_| dice.chance(share)));
    }
    for _ in 0..dice.roll(scenario.draw.faults.div_ceil(2)..=scenario.draw.faults) {
        let kind = dice.pick(&kinds);
        scenario.faults.extend(fault(kind, scenario, dice));
    }
}

/// `None` if the scenario has no process that such a fault could hit.
fn fault(kind: FaultKind, scenario: &Scenario, dice: &mut Dice) -> Option<Fault> {
    let family = kind.family();
    let victim = &scenario.transfers[dice.roll(0..scenario.transfers.len())];
    let mut fault = Fault::new(kind);
    if family.is_message() {
        fault.transfer = Some(victim.id());
        fault.times = dice.pick(&[None, None, None, Some(1), Some(2), Some(4)]);
        fault.lasts = (kind == FaultKind::HandlerCrash).then(|| dice.millis(10..=500));
        if family == FaultFamily::Handler {
            let has_handler = |&role: &Role| !scenario.features.has_own_loop(role);
            let consumers: Vec<_> = scenario.processes.consumers().filter(has_handler).collect();
            let role = (!consumers.is_empty()).then(|| dice.pick(&consumers))?;
            fault.target = Some(Target { role, index: None });
        }
        return (family == FaultFamily::Handler || scenario.publishes()).then_some(fault);
    }

    // Just ahead of some work, since a fault in an idle system shows little.
    fault.at = victim.at.saturating_sub(dice.millis(0..=200));
    fault.lasts = Some(length(scenario, dice));
    if family == FaultFamily::Call || dice.chance(0.6) {
        let (seam, role) = seam(kind, scenario, dice)?;
        fault = fault.at_seam(seam);
        fault.target = Some(Target { role, index: None });
        fault.skip = dice.pick(&[0, 0, 0, 1, 2, 5]);
        let recurs = family == FaultFamily::Call && dice.chance(0.4);
        fault.times = recurs.then(|| dice.roll(2..=4u32));
    } else if family == FaultFamily::Process {
        let process: Process = dice.pick(&scenario.processes.all().collect::<Vec<_>>());
        fault.target = Some(process.into());
        let is_spare = process.role != Role::App && process.index > 0;
        let can_stay = matches!(kind, FaultKind::Crash | FaultKind::Pause | FaultKind::Partition);
        if is_spare && can_stay && dice.chance(0.3) {
            (fault.forever, fault.lasts) = (true, None);
        }
    }
    add_details(&mut fault, scenario, dice);
    Some(fault)
}

/// A blip, about a timeout, or past the lease.
fn length(scenario: &Scenario, dice: &mut Dice) -> Duration {
    let lease = scenario.settings.lease;
    match dice.roll(0..4) {
        0 => dice.millis(0..=100),
        1 => dice.time_below(lease),
        _ => lease + dice.time_below(lease),
    }
}

fn seam(kind: FaultKind, scenario: &Scenario, dice: &mut Dice) -> Option<(Seam, Role)> {
    let choices = |operations: &[Operation]| {
        let mut choices = Vec::new();
        for &operation in operations {
            for seam in Moment::VARIANTS.iter().map(|&moment| Seam(moment, operation)) {
                let roles = Role::VARIANTS.iter().filter(|&&role| {
                    kind.fits(seam)
                        && scenario.processes.count(role) > 0
                        && operation.is_made_by(role)
                        && scenario.makes(role, operation)
                });
                choices.extend(roles.map(|&role| (seam, role)));
            }
        }
        Some(choices).filter(|choices| !choices.is_empty())
    };
    let favoured = match dice.roll(0..10) {
        0..4 => choices(&[Operation::Publish, Operation::Delete]),
        4..7 => choices(&[dice.pick(&BUSY_OPERATIONS)]),
        _ => None,
    };
    favoured.or_else(|| choices(Operation::VARIANTS)).map(|choices| dice.pick(&choices))
}

fn add_details(fault: &mut Fault, scenario: &Scenario, dice: &mut Dice) {
    use FaultKind::*;
    let lease = scenario.settings.lease;
    if matches!(fault.kind, Partition | Delay) {
        fault.peer = dice.pick(&[None, Some(Server::Database), Some(Server::Broker)]);
        fault.direction = dice.pick(&[None, Some(Direction::Requests), Some(Direction::Replies)]);
    }
    match fault.kind {
        Delay => fault.by = Some(dice.time_below(lease)),
        ClockStep | DatabaseClockStep => {
            (fault.by, fault.back) = (Some(dice.time_below(lease * 2)), dice.chance(0.5));
        }
        ClockSkew => fault.speed = Some(dice.pick(&[25, 50, 90, 110, 200, 400])),
        MissingTopic | ChokeTopic => fault.topic = Some(dice.pick(&scenario.topics)),
        BrokerOutage => {
            fault.topic = scenario.features.second_broker.clone().filter(|_| dice.chance(0.7));
        }
        FailCall | Deadlock | OddMessages | Rebalance => fault.lasts = None,
        _ => {}
    }
}
