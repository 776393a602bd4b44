//! Follows a subject at work: what has landed, and who has used how much CPU.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::messages::Messages;
use crate::results::{Broken, Measurement, Quantity};
use crate::site::{Broker, Database, Topics};
use crate::subjects::Running;
use crate::usage::cpu_seconds;
use crate::witness::Witness;

/// How long nothing may land before the run is given up.
const STALL: Duration = Duration::from_secs(90);
/// Counting an outbox takes time from the relay, so it waits for a silence this long.
const SILENCE: Duration = Duration::from_secs(10);
/// The subject's, the database's and the broker's.
const CPU: [Quantity; 3] = [Quantity::CPU, Quantity::DATABASE_CPU, Quantity::BROKER_CPU];

pub struct Watch {
    subject: Running,
    witness: Witness,
    servers: [Option<u32>; 2],
    interval: Duration,
    began: Instant,
}

/// The state of a run at one moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// Since the subject started.
    pub seconds: f64,
    pub landed: f64,
    /// The seconds used by the subject, the database and the broker, where they can be known.
    pub cpu: [Option<f64>; 3],
}

/// What is known of a run that kept every promise.
pub struct Outcome {
    /// As [`Witness::judge`] returns them.
    pub appended: Option<Vec<i64>>,
    cpu_seconds: Option<f64>,
    peak_megabytes: Option<f64>,
}

impl Watch {
    pub async fn new(
        subject: Running,
        database: Option<&Database>,
        topics: &Topics,
    ) -> Result<Self> {
        let began = Instant::now();
        let servers = [database.and_then(|database| database.process), topics.process];
        // On RabbitMQ the samples are the only clock.
        let interval = Duration::from_millis(if topics.broker == Broker::Kafka { 200 } else { 50 });
        Ok(Self { subject, witness: Witness::connect(topics).await?, servers, interval, began })
    }

    /// From now on, counts and judges what the same subject delivers to `topics`.
    pub async fn turn_to(&mut self, topics: &Topics) -> Result<()> {
        *self = Self::new(std::mem::take(&mut self.subject), None, topics).await?;
        Ok(())
    }

    pub async fn sample(&mut self) -> Result<Sample> {
        self.subject.ensure_alive()?;
        let landed = self.witness.count().await? as f64;
        let [database, broker] = self.servers.map(|process| cpu_seconds(process?));
        let cpu = [self.subject.cpu_seconds(), database, broker];
        Ok(Sample { seconds: self.began.elapsed().as_secs_f64(), landed, cpu })
    }

    /// Samples until `count` messages have landed.
    pub async fn until_landed(&mut self, count: u64) -> Result<Vec<Sample>> {
        let mut latest = self.sample().await?;
        let (mut samples, mut progressed) = (vec![latest], Instant::now());
        let mut suspicion = SILENCE;
        while latest.landed < count as f64 {
            tokio::time::sleep(self.interval).await;
            let before = std::mem::replace(&mut latest, self.sample().await?);
            samples.push(latest);
            if latest.landed > before.landed {
                (progressed, suspicion) = (Instant::now(), SILENCE);
            } else if progressed.elapsed() > STALL {
                bail!("it stalled at {} of {count}; {}", latest.landed, self.subject.see_log());
            } else if progressed.elapsed() > suspicion {
                suspicion += SILENCE;
                self.ensure_none_lost(count).await?;
            }
        }
        Ok(samples)
    }

    async fn ensure_none_lost(&self, count: u64) -> Result<()> {
        let Some(outbox) = &self.subject.outbox else { return Ok(()) };
        if outbox.backlog().await? == 0 {
            let landed = self.witness.count().await?;
            if landed < count {
                bail!(Broken(format!("no-loss: the outbox is empty; {landed} of {count} arrived")));
            }
        }
        Ok(())
    }

    /// Waits until the subject has deleted all that it delivered, if it is one that does.
    pub async fn until_outbox_is_empty(&mut self) -> Result<()> {
        let began = Instant::now();
        // A count can itself take long, so only one that started late shows a stall.
        while let Some(outbox) = &self.subject.outbox
            && let is_late = began.elapsed() > STALL
            && let left @ 1.. = outbox.backlog().await?
        {
            self.subject.ensure_alive()?;
            if is_late {
                bail!(Broken(format!("bounded: {left} rows stay in the outbox")));
            }
            tokio::time::sleep(self.interval).await;
        }
        Ok(())
    }

    /// Lets the subject finish and stop, and only then judges what it delivered.
    pub async fn judge(mut self, messages: &Messages, count: u64) -> Result<Outcome> {
        self.until_landed(count).await?;
        self.until_outbox_is_empty().await?;
        let cpu_seconds = self.subject.cpu_seconds();
        let peak_megabytes = self.subject.peak_megabytes();
        self.subject.stop().await?;
        let appended = self.witness.judge(messages, count).await?;
        Ok(Outcome { appended, cpu_seconds, peak_megabytes })
    }
}

impl Outcome {
    /// Adds the subject's peak memory and its CPU time in all.
    pub fn add_usage(&self, measurement: Measurement) -> Measurement {
        let measurement = measurement.with(Quantity::MEMORY, self.peak_megabytes);
        measurement.with(Quantity::CPU_TOTAL, self.cpu_seconds)
    }
}

impl Sample {
    /// What happened from `earlier` to this one.
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, |now, then| now - then)
    }

    /// Adds everyone's CPU time for each message, of a sample made by [`Self::since`].
    pub fn add_costs(self, measurement: Measurement) -> Measurement {
        CPU.into_iter().zip(self.cpu).fold(measurement, |measurement, (quantity, seconds)| {
            measurement.with(quantity, seconds.map(|seconds| seconds * 1e6 / self.landed))
        })
    }

    fn combine(self, other: Self, by: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            seconds: by(self.seconds, other.seconds),
            landed: by(self.landed, other.landed),
            cpu: std::array::from_fn(|at| Some(by(self.cpu[at]?, other.cpu[at]?))),
        }
    }
}

/// What happened while the count of landed messages went through the second half of `counts`.
/// `None` if the samples began after its middle.
pub fn second_half(samples: &[Sample], counts: Range<u64>) -> Option<Sample> {
    let middle = counts.start.midpoint(counts.end) as f64;
    let next = samples.iter().position(|sample| sample.landed > middle)?;
    let (before, after) = (samples[next.checked_sub(1)?], samples[next]);
    let share = (middle - before.landed) / (after.landed - before.landed);
    Some(samples.last()?.since(before.combine(after, |from, to| from + share * (to - from))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(seconds: f64, landed: f64, cpu: f64) -> Sample {
        Sample { seconds, landed, cpu: [Some(cpu), None, Some(2.0 * cpu)] }
    }

    #[test]
    fn a_slow_start_is_left_out_and_a_stall_at_the_end_is_not() {
        let samples = [
            sample(0.0, 0.0, 0.0),
            sample(10.0, 40.0, 9.0),
            sample(12.0, 60.0, 11.0),
            sample(13.0, 99.0, 12.0),
            sample(20.0, 100.0, 12.0),
        ];
        let half = second_half(&samples, 0..100).unwrap();
        assert_eq!(half, sample(9.0, 50.0, 2.0));
        let costs = half.add_costs(Measurement::default());
        assert_eq!(CPU.map(|cpu| costs.get(cpu)), [Some(40_000.0), None, Some(80_000.0)]);
    }

    #[test]
    fn samples_that_missed_the_middle_give_no_figure() {
        assert_eq!(second_half(&[sample(0.0, 70.0, 0.0), sample(1.0, 100.0, 1.0)], 0..100), None);
    }
}
