//! Draws which of the engine's features the bank uses, and each topic's own settings.

use std::time::Duration;

use strum::VariantArray;

use super::Dice;
use crate::{Consumption, FaultKind, OperatorPolicy, Role, Scenario};

/// The other runs keep to the plain path, on which most mistakes show soonest.
const SHARE_OF_RUNS: f64 = 0.5;

pub(super) fn draw(scenario: &mut Scenario, dice: &mut Dice) {
    if !dice.chance(SHARE_OF_RUNS) || scenario.design.is_some_and(|it| it.has_no_outbox()) {
        return;
    }
    let Scenario { features, processes, topics, .. } = scenario;
    (features.typed, features.traced) = (dice.chance(0.4), dice.chance(0.5));
    for way in [&mut features.sms, &mut features.statements] {
        *way = dice
            .pick(&[Consumption::VARIANTS, &[Consumption::Single, Consumption::Batch]].concat());
    }
    features.second_broker = dice.chance(0.3).then(|| dice.pick(topics));
    if dice.chance(0.4) {
        (processes.sms, processes.statements) = (processes.sms.max(1), processes.statements.max(1));
        let can_listen = |&role: &Role| !features.has_own_loop(role) && dice.chance(0.8);
        features.listeners = processes.consumers().filter(can_listen).map(Role::name).collect();
        if features.listeners.len() == processes.consumers().count() && dice.chance(0.4) {
            (processes.relay, processes.embedded_relay, scenario.receipts) = (0, false, false);
        }
    }
    scenario.draw.scheduled = dice.pick(&[0, 20, 60]);
    if dice.chance(0.2) {
        scenario.operator = OperatorPolicy::Away;
    }
    for topic in &scenario.topics {
        let own = scenario.settings.topic(topic);
        own.dead_holds_key = dice.chance(0.4).then_some(false);
        own.attempts_max = dice.pick(&[None, None, Some(1), Some(3)]);
        own.retry_delay_min = dice.chance(0.3).then(|| dice.millis(100..=1500));
        own.retry_delay_max = own.retry_delay_min.map(|least| least * 2);
        own.archive_for = dice.pick(&[None, None, Some(2), Some(3600)]).map(Duration::from_secs);
        own.handlers_max = dice.pick(&[None, None, Some(1), Some(3)]);
        own.handler_batch_max = dice.pick(&[None, Some(2), Some(8)]);
    }
}

/// Takes back what cannot keep a promise beside the rest of the plan.
pub(super) fn reconcile(scenario: &mut Scenario) {
    // A hung handler keeps its place from other keys.
    if scenario.faults.iter().any(|fault| fault.kind == FaultKind::HandlerHang) {
        scenario.settings.topics.values_mut().for_each(|own| own.handlers_max = None);
    }
    // With no inbox to set it aside, a repeat that comes after its id has gone runs again.
    if scenario.features.uses(&[
        Consumption::Outside,
        Consumption::OwnLoop,
        Consumption::OwnBatchLoop,
    ]) {
        scenario.settings.id_retention = stormbox::Settings::default().id_retention;
    }
}
