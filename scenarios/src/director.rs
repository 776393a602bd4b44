//! Decides when each fault of a plan begins and ends. The world does the rest.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::history::{Disturbance, How, What};
use crate::{Fault, FaultFamily, FaultKind, Plan, Process, Seam};

/// Where a process is, when it asks whether something goes wrong there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Visit {
    /// At a seam.
    Seam(Seam),
    /// About to send the first message of this transfer.
    Send(u32),
    /// About to handle the first message of this transfer, which has this id.
    Handler(u32, Uuid),
}

impl Visit {
    /// Whether `fault` waits for such a visit of `process`.
    pub(crate) fn concerns(self, fault: &Fault, process: Process) -> bool {
        let of_transfer =
            |family, number| fault.kind.family() == family && fault.transfer == Some(number);
        let is_here = match self {
            Self::Seam(seam) => fault.seam() == Some(seam),
            Self::Send(number) => of_transfer(FaultFamily::Send, number),
            Self::Handler(number, _) => of_transfer(FaultFamily::Handler, number),
        };
        is_here && fault.target.is_none_or(|target| target.includes(process))
    }
}

/// What a visiting process learns of a fault that it fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mishap {
    /// What happens.
    pub kind: FaultKind,
    /// For how long.
    pub lasts: Duration,
}

/// One firing of a fault.
#[derive(Clone, Debug)]
pub struct Strike {
    /// Tells it from every other strike of the run.
    pub number: u32,
    /// The fault's place in the plan.
    pub index: usize,
    /// The fault.
    pub fault: Arc<Fault>,
    /// The process that it hits, or whose visit fired it.
    pub process: Option<Process>,
    /// How long it lasts, unless that is forever.
    pub lasts: Duration,
    visit: Option<Visit>,
}

/// Something for the world to do, and to record.
#[derive(Clone, Debug)]
pub enum Cue {
    /// A fault begins.
    Begin(Strike),
    /// It ends.
    End(Strike),
    /// All have ended, and no more will fire.
    Heal,
}

/// The state of a plan's faults.
pub struct Director {
    heal_at: Duration,
    faults: Vec<Armed>,
    /// By time, and then in the order of their making.
    cues: BTreeMap<(Duration, u32), Cue>,
    numbers: u32,
}

struct Armed {
    fault: Arc<Fault>,
    visits: u32,
}

impl Director {
    /// Schedules the faults that fire at a time, and arms the others.
    pub fn new(plan: &Plan) -> Self {
        let armed = |fault: &Fault| Armed { fault: Arc::new(fault.clone()), visits: 0 };
        let mut director = Self {
            heal_at: plan.duration,
            faults: plan.faults.iter().map(armed).collect(),
            cues: BTreeMap::from([((plan.duration, u32::MAX), Cue::Heal)]),
            numbers: 0,
        };
        for (index, fault) in plan.faults.iter().enumerate() {
            if fault.seam().is_some() || fault.kind.family().is_message() {
                continue;
            }
            let victims: Vec<_> = match fault.target {
                Some(target) => {
                    plan.processes.all().filter(|&one| target.includes(one)).map(Some).collect()
                }
                None => vec![None],
            };
            for process in victims {
                let strike = director.strike(index, process, None, fault.at);
                director.cues.insert((fault.at, strike.number), Cue::Begin(strike));
            }
        }
        director
    }

    /// The faults that fire at this visit. The world must begin them before the process goes on.
    pub fn visit(&mut self, now: Duration, process: Process, visit: Visit) -> Vec<Strike> {
        let mut strikes = Vec::new();
        for index in 0..self.faults.len() {
            let Armed { fault, visits } = &mut self.faults[index];
            if !(fault.at..self.heal_at).contains(&now) || !visit.concerns(fault, process) {
                continue;
            }
            *visits += 1;
            let times = fault.times.unwrap_or(if fault.transfer.is_some() { u32::MAX } else { 1 });
            if *visits > fault.skip && *visits - fault.skip <= times {
                strikes.push(self.strike(index, Some(process), Some(visit), now));
            }
        }
        strikes
    }

    /// When the next cue is due. `None` once the run has healed.
    pub fn next_cue_at(&self) -> Option<Duration> {
        self.cues.first_key_value().map(|(&(time, _), _)| time)
    }

    /// Takes the next cue, if it is due.
    pub fn take_due(&mut self, now: Duration) -> Option<Cue> {
        self.cues.first_entry().filter(|next| next.key().0 <= now).map(|next| next.remove())
    }

    fn strike(
        &mut self,
        index: usize,
        process: Option<Process>,
        visit: Option<Visit>,
        at: Duration,
    ) -> Strike {
        let fault = self.faults[index].fault.clone();
        let lasts = fault.duration().min(self.heal_at - at);
        self.numbers += 2;
        let strike = Strike { number: self.numbers, index, fault, process, lasts, visit };
        if strike.has_end() {
            self.cues.insert((at + lasts, strike.number + 1), Cue::End(strike.clone()));
        }
        strike
    }
}

impl Strike {
    /// What the visiting process is told.
    pub fn mishap(&self) -> Mishap {
        Mishap { kind: self.fault.kind, lasts: self.lasts }
    }

    fn has_end(&self) -> bool {
        !self.fault.forever && self.fault.kind.excuses_delay()
    }

    fn describe(&self) -> Result<String, std::fmt::Error> {
        let (fault, time) = (&self.fault, humantime::format_duration);
        let mut text = fault.kind.to_string();
        let link = fault.peer.map(|peer| format!("to the {peer}"));
        let way = fault.direction.map(|direction| format!("({direction} only)"));
        let hits_process = !matches!(fault.kind.family(), FaultFamily::Server | FaultFamily::Topic);
        let process = self.process.map(|process| process.to_string());
        let (victim, visitor) = if hits_process { (process, None) } else { (None, process) };
        for part in [
            victim,
            fault.topic.as_ref().map(ToString::to_string),
            link,
            way,
            fault.transfer.map(|number| format!("on #{number}")),
            fault.by.map(|by| format!("{}by {}", if fault.back { "back " } else { "" }, time(by))),
            fault.speed.map(|speed| format!("to {speed}%")),
            fault.seam().map(|seam| seam.to_string()),
            visitor.map(|visitor| format!("of {visitor}")),
        ] {
            part.map_or(Ok(()), |part| write!(text, " {part}"))?;
        }
        if fault.forever {
            text.push_str(", forever");
        } else if self.has_end() && !self.lasts.is_zero() {
            write!(text, ", for {}", time(Duration::from_millis(self.lasts.as_millis() as u64)))?;
        }
        Ok(text)
    }
}

impl Cue {
    /// What the history says of it.
    pub fn events(&self) -> impl Iterator<Item = What> + use<> {
        // The handler cannot say this itself, since it is killed first.
        let crash = match self {
            Self::Begin(Strike { fault, process, visit: Some(Visit::Handler(_, id)), .. })
                if fault.kind == FaultKind::HandlerCrash =>
            {
                let consumer = process.map(|process| process.role.name());
                Some(What::Failed { id: (*id).into(), consumer, how: How::Crashed })
            }
            _ => None,
        };
        crash.into_iter().chain([self.own_event()])
    }

    fn own_event(&self) -> What {
        match self {
            Self::Begin(strike) => What::Fault(Box::new(Disturbance {
                number: strike.number,
                index: Some(strike.index),
                kind: crate::Name::new_static(strike.fault.kind.into()),
                text: strike.describe().unwrap_or_default(),
                process: strike.process.map(|process| process.to_string().into()),
                topic: strike.fault.topic.clone(),
                momentary: !strike.has_end(),
                delays: strike.fault.kind.excuses_delay() && !strike.fault.tolerated,
                repeats: strike.fault.kind.excuses_repeats(),
            })),
            Self::End(strike) => What::Recovered { number: strike.number },
            Self::Heal => What::Healed,
        }
    }
}
