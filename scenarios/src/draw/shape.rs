//! Draws a whole system: its settings, its processes, and how much happens in it.

use std::time::Duration;

use stormbox::Settings;

use super::Dice;
use crate::{FaultFamily, FaultKind, OperatorPolicy, Processes, Scenario};

/// Longer than any world's servers take to give up on a client.
const SERVER_PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn draw(scenario: &mut Scenario, dice: &mut Dice) {
    if dice.chance(0.9) {
        scenario.settings = settings(dice);
    }
    scenario.processes = Processes {
        app: dice.roll(1..=2u8),
        relay: dice.roll(1..=3u8),
        sms: dice.pick(&[0, 0, 1, 2]),
        statements: dice.pick(&[0, 1, 1, 1, 2, 2]),
        embedded_relay: dice.chance(0.15),
        ..Processes::default()
    };
    let topics = ["transfers", "payouts", "refunds"].into_iter().take(dice.roll(1..=3usize));
    scenario.topics = topics.map(Into::into).collect();
    scenario.receipts = dice.chance(0.4);
    scenario.operator = dice.pick(&[OperatorPolicy::Replay, OperatorPolicy::Discard]);

    let draw = &mut scenario.draw;
    draw.transfers = dice.roll(draw.transfers.div_ceil(8)..=draw.transfers);
    draw.accounts = dice.pick(&[1, 2, 4, 8, 40, 200]);
    draw.padding = dice.pick(&[0, 0, 50, 2000]);
    draw.variety = true;
    draw.within = Some(scenario.duration / dice.pick(&[1, 2, 2, 10]));
    draw.faults = dice.roll(0..=draw.faults);
}

/// Short timeouts and small batches, which reach in seconds what the defaults reach in hours.
fn settings(dice: &mut Dice) -> Settings {
    let mut settings = Settings::default();
    settings.lease = dice.millis(1000..=4000);
    settings.store_timeout = settings.lease / dice.pick(&[2, 3]);
    settings.broker_timeout = dice.millis(300..=1500);
    settings.handler_timeout = dice.millis(1000..=3000);
    settings.poll_min = dice.millis(1..=20);
    settings.poll_max = dice.millis(50..=400);
    settings.batch_rows = dice.pick(&[1, 2, 3, 16, 2000]);
    settings.batch_bytes = dice.pick(&[1, 300, 5000, 1 << 20, 1 << 20]);
    settings.attempts_max = dice.pick(&[1, 2, 3, 20]);
    settings.retry_delay_min = dice.millis(100..=1000);
    settings.retry_delay_max = settings.retry_delay_min * dice.pick(&[1, 4]);
    settings.outage_delay_max = dice.millis(200..=1500);
    settings.inbox_backlog_max = dice.pick(&[1, 10, 100_000, 100_000]);
    settings
}

/// Draws how the run ends, which depends on the faults that it has.
pub(super) fn draw_ending(scenario: &mut Scenario, dice: &mut Dice) {
    if dice.chance(0.2) {
        scenario.settings.id_retention = dice.millis(1000..=4000);
        // Replaying a message that is too old to tell from a repeat would run it twice.
        scenario.operator = OperatorPolicy::Discard;
        let settings = &scenario.settings;
        scenario.linger = (settings.id_retention + settings.lease) * 3;
    }
    let is_narrow = |kind: FaultKind| !kind.excuses_delay() || kind.family() == FaultFamily::Topic;
    if scenario.faults.iter().any(|fault| is_narrow(fault.kind)) && dice.chance(0.5) {
        prolong_narrow_faults(scenario);
    }
}

/// Lets the faults of one topic or message outlast all others, for long enough to judge `isolation`.
fn prolong_narrow_faults(scenario: &mut Scenario) {
    let mut drawn = scenario.clone();
    drawn.draw = crate::Draw::default();
    let limits = drawn.plan(0).limits(SERVER_PATIENCE);
    let calm = limits.deliver_within.map(Duration::from).unwrap_or_default();
    scenario.duration += scenario.settings.lease * 2 + calm;
    for fault in &mut scenario.faults {
        match fault.kind {
            kind if kind.family() == FaultFamily::Topic => fault.lasts = Some(scenario.duration),
            FaultKind::HandlerCrash => {
                fault.times = fault.times.or(Some(scenario.settings.crashes_max))
            }
            _ => {}
        }
    }
}
