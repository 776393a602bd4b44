//! Tries every kind of fault at every visit of every seam of a small scenario.

use std::num::NonZeroUsize;
use std::time::Duration;

use parking_lot::Mutex;
use stormbox_scenarios::history::What;
use stormbox_scenarios::{
    Fault, FaultFamily, FaultKind, Moment, Operation, Plan, Scenario, Seam, Server,
};
use strum::VariantArray;

use crate::{Outcome, RuntimeKind, Shrunk, Summary, parallel, run};

pub(crate) struct Explorer<'a> {
    pub plan: &'a Plan,
    pub seed: u64,
    pub runtime: RuntimeKind,
    pub jobs: NonZeroUsize,
    pub pairs: bool,
}

#[derive(Default)]
pub(crate) struct Exploration {
    /// The visits of seams in a run with no added fault.
    pub visits: u64,
    pub singles: u64,
    pub pairs: u64,
    pub summary: Summary,
    /// The failed run with the lowest place in the order of exploring.
    pub first_failure: Option<(u64, Shrunk)>,
}

/// The `skip`th visit of one process to one seam, counted from some time.
#[derive(Clone)]
struct Site(Fault);

impl Explorer<'_> {
    /// `progress` is told how many of how many first faults are done.
    pub fn run(&self, progress: impl Fn(u64, u64) + Sync) -> Exploration {
        let sites = self.sites(self.plan, Duration::ZERO);
        let firsts = self.faults(&sites, Duration::ZERO);
        let exploration =
            Mutex::new(Exploration { visits: sites.len() as u64, ..Exploration::default() });
        let attempt = |place, plan: Plan, count: fn(&mut Exploration) -> &mut u64| {
            let outcome = run(&plan, self.seed, self.runtime);
            let fired_at = fired_at(&outcome, plan.faults.len() - 1);
            let mut exploration = exploration.lock();
            *count(&mut exploration) += u64::from(fired_at.is_some());
            if outcome.failure.is_some()
                && exploration.first_failure.as_ref().is_none_or(|(first, _)| place < *first)
            {
                let outcome = run(&plan, self.seed, self.runtime);
                exploration.first_failure =
                    Some((place, Shrunk { plan, seed: self.seed, outcome }));
            }
            exploration.summary.add(0, self.seed, outcome);
            fired_at
        };
        parallel::until_none(self.jobs, |place| {
            let single = with(self.plan, [firsts.get(place as usize)?.clone()]);
            let fired_at = attempt(place, single.clone(), |it| &mut it.singles);
            if let Some(at) = fired_at.filter(|_| self.pairs) {
                for second in self.faults(&self.sites(&single, at), at) {
                    attempt(firsts.len() as u64 + place, with(&single, [second]), |it| {
                        &mut it.pairs
                    });
                }
            }
            progress(place + 1, firsts.len() as u64);
            Some(())
        });
        exploration.into_inner()
    }

    /// Every visit from `since` on. A run with a harmless fault at every seam shows them.
    fn sites(&self, plan: &Plan, since: Duration) -> Vec<Site> {
        let mut markers = Vec::new();
        for process in plan.processes.all() {
            for &operation in Operation::VARIANTS {
                for &moment in Moment::VARIANTS {
                    let marker = Fault::new(FaultKind::ClockStep).at_seam(Seam(moment, operation));
                    let (target, by) = (Some(process.into()), Some(Duration::ZERO));
                    markers.push(Fault { target, at: since, times: Some(u32::MAX), by, ..marker });
                }
            }
        }
        let marked = with(plan, markers);
        let mut visits = vec![0; marked.faults.len()];
        let site = |what: &What| {
            let What::Fault(fault) = what else { return None };
            let index = fault.index.filter(|&index| index >= plan.faults.len())?;
            visits[index] += 1;
            Some(Site(Fault {
                skip: visits[index] - 1,
                times: None,
                by: None,
                ..marked.faults[index].clone()
            }))
        };
        run(&marked, self.seed, self.runtime)
            .history
            .iter()
            .map(|event| &event.what)
            .filter_map(site)
            .collect()
    }

    /// Each fault of a seam at each site, and each fault of a message at its first try from `since` on.
    fn faults(&self, sites: &[Site], since: Duration) -> Vec<Fault> {
        let mut faults: Vec<_> = sites.iter().flat_map(|site| self.faults_at(site)).collect();
        let consumes = self.plan.processes.consumers().next().is_some();
        let applies = |kind: &&FaultKind| {
            kind.family() == FaultFamily::Send || consumes && kind.family() == FaultFamily::Handler
        };
        for transfer in &self.plan.transfers {
            let of_transfer = |&kind| Fault {
                transfer: transfer.number,
                at: since,
                times: Some(1),
                ..Fault::new(kind)
            };
            faults.extend(FaultKind::VARIANTS.iter().filter(applies).map(of_transfer));
        }
        faults
    }

    fn faults_at(&self, Site(site): &Site) -> Vec<Fault> {
        let Some(seam @ Seam(_, operation)) = site.seam() else { return Vec::new() };
        // Long enough to lose a lease.
        let long = self.plan.settings.lease * 5 / 4;
        let fault = |&kind: &FaultKind| {
            let mut fault = Fault { kind, lasts: Some(long), ..site.clone() };
            match kind {
                FaultKind::Delay | FaultKind::ClockStep | FaultKind::DatabaseClockStep => {
                    fault.by = Some(long)
                }
                FaultKind::ClockSkew => fault.speed = Some(25),
                FaultKind::Partition => {
                    fault.peer = Some(operation.server()).filter(|&it| it == Server::Broker)
                }
                _ if kind.family() == FaultFamily::Topic => {
                    fault.topic = self.plan.topics.first().cloned()
                }
                _ => {}
            }
            fault
        };
        FaultKind::VARIANTS.iter().filter(|kind| kind.fits(seam)).map(fault).collect()
    }
}

fn with(plan: &Plan, faults: impl IntoIterator<Item = Fault>) -> Plan {
    let mut scenario = Scenario::clone(plan);
    scenario.faults.extend(faults);
    scenario.expect.never.clear();
    scenario.plan(0)
}

fn fired_at(outcome: &Outcome, index: usize) -> Option<Duration> {
    let is_it = |what: &What| matches!(what, What::Fault(fault) if fault.index == Some(index));
    outcome.history.iter().find(|event| is_it(&event.what)).map(|event| event.time.into())
}
