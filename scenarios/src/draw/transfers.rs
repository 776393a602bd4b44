//! Draws the ledger's work.

use std::time::Duration;

use super::Dice;
use crate::{Cancel, Ending, Flaw, Scenario, Transfer};

pub(super) fn draw(scenario: &mut Scenario, dice: &mut Dice) {
    let draw = &scenario.draw;
    let window = draw.within.unwrap_or(scenario.duration);
    let mut times: Vec<Duration> = Vec::new();
    for _ in 0..draw.transfers {
        // Races need company, so some come in bursts.
        let time = match times.last().filter(|_| draw.variety && dice.chance(0.4)) {
            Some(&last) => last + dice.time_below((window - last).min(Duration::from_millis(30))),
            None => dice.time_below(window),
        };
        times.push(time);
    }
    times.sort_unstable();

    let first = scenario.transfers.iter().map(Transfer::id).max().unwrap_or(0) + 1;
    for (number, at) in (first..).zip(times) {
        let (from, to, cents) = dice.roll((0..draw.accounts, 0..draw.accounts, 1..10_000u32));
        let topic = (scenario.topics.len() > 1).then(|| dice.pick(&scenario.topics));
        let (number, padding) = (Some(number), draw.padding);
        let mut transfer =
            Transfer { number, at, from, to, cents, topic, padding, ..Transfer::default() };
        if draw.variety {
            vary(&mut transfer, scenario.duration, dice);
        }
        if draw.variety && scenario.features.buries_flaws() && dice.chance(0.03) {
            transfer.flaw = Some(dice.pick(&[Flaw::Garbled, Flaw::UnknownKind]));
        }
        if draw.scheduled > 0 && dice.chance(f64::from(draw.scheduled) / 100.0) {
            schedule(&mut transfer, scenario.duration, dice);
        }
        scenario.transfers.push(transfer);
    }
}

fn vary(transfer: &mut Transfer, duration: Duration, dice: &mut Dice) {
    let [hot, end, parts, keyless, open] = dice.roll([const { 0..100 }; 5]);
    if hot < 30 {
        transfer.from = 0;
    }
    transfer.end = match end {
        0..7 => Ending::Rollback,
        7..10 => Ending::Savepoint,
        _ => Ending::Commit,
    };
    if parts < 15 {
        transfer.parts = dice.roll(2..=4u8);
    }
    transfer.keyless = keyless < 8;
    if open < 15 {
        transfer.open_for = dice.time_below((duration - transfer.at).min(Duration::from_secs(2)));
    }
}

fn schedule(transfer: &mut Transfer, duration: Duration, dice: &mut Dice) {
    let time_left = duration - transfer.at - transfer.open_for;
    let delay = dice.time_below(time_left.min(Duration::from_secs(3)));
    transfer.delay = Some(delay);
    if dice.chance(0.5) {
        // Half of the cancels race with the promotion.
        let near = (delay + dice.millis(0..=60)).saturating_sub(Duration::from_millis(40));
        let after = if dice.chance(0.5) { near.min(time_left) } else { dice.time_below(delay) };
        let open_for = dice.time_below((time_left - after).min(Duration::from_millis(200)));
        transfer.cancel = Some(Cancel { after, open_for, rollback: dice.chance(0.3) });
    }
}
