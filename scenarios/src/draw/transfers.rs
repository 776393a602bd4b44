//! Draws the ledger's work.

use std::time::Duration;

use super::Dice;
use crate::{Ending, Scenario, Transfer};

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
