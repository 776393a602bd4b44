//! Whether a finished run passed.

use stormbox_scenarios::bank::Closing;
use stormbox_scenarios::history::Event;
use stormbox_scenarios::{Ending, Judge};

use crate::job::Job;
use crate::report::{Outcome, Status};

pub fn judge(job: &Job, history: &[Event], closing: &Closing) -> Outcome {
    let verdict = match Judge::judge(history) {
        Ok(verdict) => verdict,
        Err(error) => return Outcome::new(&job.name, Status::Failed, format!("history: {error}")),
    };
    let (plan, tally) = (&job.plan, &verdict.tally);
    let first_broken = verdict.breaches.first().map(|&(promise, _)| promise);
    let mut problems = Vec::new();
    if first_broken != plan.expect.broken {
        let expected =
            plan.expect.broken.map(|it| format!("{it} was meant to be the first broken"));
        problems.extend(expected);
        problems
            .extend(verdict.breaches.iter().map(|(it, breach)| format!("{it}: {}", breach.text)));
    }
    if plan.expect.broken.is_none() {
        problems.extend(closing.audit(plan, history).err());
    }
    for (index, fault) in plan.faults.iter().enumerate().take(job.scripted_faults) {
        if !tally.fired.contains(&index) {
            problems.push(format!("fault {} ({}) never fired", index + 1, fault.kind));
        }
    }
    let forbidden = plan.expect.never.iter().filter(|probe| tally.probes.contains_key(probe));
    problems.extend(forbidden.map(|probe| format!("{probe} happened, and never should")));
    // A ledger service gives up what fails, so a run in which everything failed breaks no promise.
    let should_commit = plan.transfers.iter().any(|transfer| transfer.end != Ending::Rollback);
    if should_commit && closing.entries.is_empty() && first_broken.is_none() {
        problems.push("no transfer committed, so nothing was tested".into());
    }

    let unreached = plan.expect.sometimes.iter().filter(|probe| !tally.probes.contains_key(probe));
    Outcome {
        name: job.name.clone(),
        status: if problems.is_empty() { Status::Passed } else { Status::Failed },
        problems,
        broken: first_broken,
        messages: tally.messages,
        faults: tally.faults.clone(),
        probes: tally.probes.clone(),
        unreached: unreached.copied().collect(),
        ..Outcome::default()
    }
}
