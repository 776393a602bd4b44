//! One publish call: rounds of sending and waiting, until each run is confirmed or has failed.
//!
//! Usually there is one round, in which every run is sent whole. When the broker refuses a batch,
//! the call goes on in [`Mode::Careful`], where each record gets an answer of its own.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::pool::Mode;
use super::producer::{Answer, Answers, Producer};
use super::{Kafka, check_topic};
use crate::broker::adapter::Progress;
use crate::broker::{Run, RunOutcome};
use crate::{Envelope, Failure};

/// Near the broker's default limit. Such a record fills a batch anyway, and is often refused.
const LARGE_BYTES: usize = 950_000;
/// How many producers may fail under one call before it reports an outage.
const PRODUCERS_LOST_MAX: u32 = 3;
const QUEUE_FULL_PAUSE: Duration = Duration::from_millis(5);

pub(super) async fn publish(
    kafka: &Kafka,
    topic: &str,
    runs: &[Run<'_>],
    patience: Duration,
) -> Vec<RunOutcome> {
    let has_large = runs.iter().copied().flatten().any(|message| message.size() > LARGE_BYTES);
    let mode = if has_large { Mode::Careful } else { Mode::Pipelined };
    let progress = Progress::new(runs);
    let mut call = Call { kafka, topic, patience, mode, progress, producers_lost: 0 };
    if let Err(failure) = call.run().await {
        call.progress.fail_open(&failure);
    }
    call.progress.finish()
}

struct Call<'a> {
    kafka: &'a Kafka,
    topic: &'a str,
    patience: Duration,
    mode: Mode,
    progress: Progress<'a>,
    producers_lost: u32,
}

/// What one round did with one run.
struct Sent<'a> {
    run: usize,
    /// What the producer took, in consecutive slots of the round's answers.
    messages: &'a [&'a Envelope],
    /// Whether it took the one after those, if that was offered.
    next: Result<(), Code>,
    /// It was only the head of a longer run, to make its key known.
    introduces_key: bool,
}

/// What a round's errors say about the producer that made it.
#[derive(Default)]
struct Damage {
    lost: bool,
    refused: bool,
    too_large: bool,
}

/// Retires a producer that is left with unanswered records, which it would retry for ever.
struct Unanswered<'a>(Option<&'a Producer>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(producer) = self.0 {
            producer.retire();
        }
    }
}

impl<'a> Call<'a> {
    async fn run(&mut self) -> Result<(), Failure> {
        check_topic(self.topic)?;
        let clock = &self.kafka.clock;
        let deadline = clock.now().saturating_add(self.patience);
        while !self.progress.is_done() && clock.now() < deadline {
            let producer = self.kafka.producers.get(self.topic, self.mode)?;
            if producer.knows_topic(self.topic) {
                self.round(&producer).await?;
                continue;
            }
            // Left to itself, librdkafka holds records for 30 s before it calls a topic missing.
            let lookup = self.kafka.lookups.find(self.topic, Arc::clone(&producer));
            let found = clock.timeout(deadline.saturating_sub(clock.now()), lookup).await;
            found
                .ok_or_else(|| Failure::unavailable(producer.explain("Kafka did not answer")))??;
        }
        Ok(())
    }

    async fn round(&mut self, producer: &Arc<Producer>) -> Result<(), Failure> {
        let clock = &self.kafka.clock;
        let answers = Answers::with_slots(self.progress.open().map(|(_, rest)| rest.len()).sum());
        let sent = self.send(producer, &answers);
        let queued = sent.iter().map(|sent| sent.messages.len()).sum();

        let mut unanswered = Unanswered(Some(producer));
        if clock.timeout(self.patience, answers.wait_for(queued)).await.is_some() {
            unanswered.0 = None;
        }
        drop(unanswered);

        let damage = self.settle(producer, &sent, &answers.take());
        if damage.refused || damage.lost {
            producer.retire();
        }
        if damage.refused {
            self.kafka.producers.suspect(self.topic, producer, damage.too_large);
            self.mode = Mode::Careful;
        } else if damage.lost {
            self.producers_lost += 1;
            if self.producers_lost == PRODUCERS_LOST_MAX {
                return Err(Failure::unavailable(producer.explain("the Kafka producer failed")));
            }
        } else if queued == 0 && !self.progress.is_done() {
            clock.sleep(QUEUE_FULL_PAUSE).await;
        }
        Ok(())
    }

    fn send(&self, producer: &Producer, answers: &Arc<Answers>) -> Vec<Sent<'a>> {
        let now = self.kafka.clock.now();
        let mut slot = 0;
        let send_run = |(run, rest): (usize, &'a [&'a Envelope])| {
            // The gapless guarantee rests on the broker's check of sequence numbers, and a
            // partition takes any number from a producer that it has not seen:
            // 1. A new producer has two batches in flight. 2. The first is refused.
            // 3. The second lands. So a key's first record must be confirmed before its next goes.
            let pipelined = self.mode == Mode::Pipelined && rest.len() > 1;
            let introduces_key = pipelined && !producer.knows_key(self.topic, rest[0], now);
            let offered = if pipelined && !introduces_key { rest } else { &rest[..1] };
            let first_slot = slot;
            let next = offered.iter().try_for_each(|message| {
                producer.send(self.topic, message, answers, slot).map(|()| slot += 1)
            });
            Sent { run, messages: &offered[..slot - first_slot], next, introduces_key }
        };
        self.progress.open().map(send_run).collect()
    }

    /// Advances each run up to its first record that was not confirmed, and judges that one.
    fn settle(&mut self, producer: &Producer, sent: &[Sent], answers: &[Option<Answer>]) -> Damage {
        let now = self.kafka.clock.now();
        let mut damage = Damage::default();
        let mut answers = answers;
        for sent in sent {
            let (own, others) = answers.split_at(sent.messages.len());
            answers = others;
            let positions = own.iter().map_while(|answer| (*answer)?.ok());
            let confirmed = positions.map(|at| self.progress.confirm_next(sent.run, at)).count();
            if sent.introduces_key && confirmed > 0 {
                producer.learn_key(self.topic, sent.messages[0], now);
            }
            match (own.get(confirmed), sent.next) {
                (Some(Some(Err(code))), _) => self.judge_answer(sent.run, *code, &mut damage),
                (Some(_), _) => {
                    let reason = producer.explain("Kafka did not confirm it in time");
                    self.progress.fail(sent.run, Failure::unknown(reason));
                }
                (None, Ok(()) | Err(Code::QueueFull)) => {}
                (None, Err(Code::Fatal)) => damage.lost = true,
                (None, Err(code)) => self.progress.fail(sent.run, failure_of_one(code)),
            }
        }
        damage
    }

    fn judge_answer(&mut self, run: usize, code: Code, damage: &mut Damage) {
        if matches!(code, Code::PurgeQueue | Code::PurgeInflight | Code::Fatal) {
            damage.lost = true;
            self.progress.doubt(run);
        } else if self.mode == Mode::Careful {
            self.progress.fail(run, failure_of_one(code));
        } else {
            damage.refused = true;
            damage.too_large |= is_too_large(code);
            self.progress.doubt(run);
        }
    }
}

fn is_too_large(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}

/// What an error means when it concerns one record alone.
fn failure_of_one(code: Code) -> Failure {
    let reason = format!("Kafka refused it: {code}");
    match code {
        Code::InvalidRecord => Failure::reject(reason),
        _ if is_too_large(code) => Failure::reject(reason),
        // Corrupt: damaged on the way, or an older broker's word for an invalid record.
        Code::InvalidMessage => Failure::retry(reason),
        _ => Failure::unavailable(reason),
    }
}
