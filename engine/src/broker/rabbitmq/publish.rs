//! One publish call. Each round sends the next message of every run and waits for the confirms,
//! because a queue can take a later message after refusing an earlier one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::maybe_done;
use lapin::options::BasicPublishOptions;
use lapin::protocol::AMQPSoftError;
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, Confirmation};

use super::connection::{channel_error, outage};
use super::{RabbitMq, wire};
use crate::broker::adapter::Progress;
use crate::broker::{Run, RunOutcome};
use crate::{Envelope, Failure};

pub(super) async fn publish(
    rabbit: &RabbitMq,
    topic: &str,
    runs: &[Run<'_>],
    patience: Duration,
) -> Vec<RunOutcome> {
    let deadline = rabbit.clock.now().saturating_add(patience);
    let mut call = Call { rabbit, topic, patience, deadline, progress: Progress::new(runs) };
    if let Err(failure) = call.run().await {
        call.progress.fail_open(&failure);
    }
    call.progress.finish()
}

struct Call<'a> {
    rabbit: &'a RabbitMq,
    topic: &'a str,
    patience: Duration,
    deadline: Duration,
    progress: Progress<'a>,
}

/// A run's number, and its next message.
type Head<'a> = (usize, &'a Envelope);

/// What the server said about one message.
enum Answer {
    Confirmed,
    Returned,
    Nacked,
    /// The channel or the connection ended first.
    Cut(lapin::Error),
    Silence,
}

impl<'a> Call<'a> {
    async fn run(&mut self) -> Result<(), Failure> {
        let exchange = wire::name("exchange's name", self.topic)?;
        while !self.progress.is_done() && !self.time_left().is_zero() {
            let heads = self.progress.open().map(|(run, rest)| (run, rest[0])).collect();
            let mut suspects = self.round(&exchange, heads).await?;
            // Size is the usual offence, so the culprit is found even if time is short.
            suspects.sort_by_key(|(_, message)| Reverse(message.payload.len()));
            for suspect in suspects {
                self.round(&exchange, vec![suspect]).await?;
            }
        }
        Ok(())
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_sub(self.rabbit.clock.now())
    }

    /// Sends `heads`, and returns those to send again alone because one of them closed the channel.
    async fn round(
        &mut self,
        exchange: &ShortString,
        heads: Vec<Head<'a>>,
    ) -> Result<Vec<Head<'a>>, Failure> {
        let RabbitMq { publisher, settings, clock, .. } = self.rabbit;
        if self.time_left().is_zero() {
            return Ok(Vec::new());
        }
        // One that comes too late to use is still worth the wait: it tells slow from unreachable.
        let lease = clock.timeout(self.patience, publisher.lease(settings, clock)).await;
        let lease =
            lease.ok_or_else(|| Failure::unavailable("RabbitMQ did not answer in time"))??;
        if self.time_left().is_zero() {
            lease.give_back();
            return Ok(Vec::new());
        }

        let mut sent = Vec::with_capacity(heads.len());
        let mut publishes = Vec::with_capacity(heads.len());
        for (run, message) in heads {
            match wire::outgoing(message) {
                Ok(outgoing) => {
                    sent.push((run, message));
                    publishes.push(send(lease.channel(), exchange, outgoing, &message.payload));
                }
                Err(failure) => self.progress.fail(run, failure),
            }
        }
        let answers = self.collect(&sent, publishes).await;
        if answers.iter().any(|answer| matches!(answer, Answer::Silence)) {
            lease.retire_connection();
        } else if !answers.iter().any(|answer| matches!(answer, Answer::Cut(_))) {
            lease.give_back();
        }
        self.settle(&sent, &answers)
    }

    /// Runs the publishes side by side, for up to the call's patience.
    async fn collect(
        &self,
        sent: &[Head<'_>],
        publishes: Vec<impl Future<Output = lapin::Result<Confirmation>>>,
    ) -> Vec<Answer> {
        let mut publishes: Vec<_> = publishes.into_iter().map(maybe_done).map(Box::pin).collect();
        // The first poll queues each one's frames.
        publishes.iter_mut().for_each(|publish| _ = publish.now_or_never());
        let all = async {
            for publish in &mut publishes {
                publish.await;
            }
        };
        self.rabbit.clock.timeout(self.patience, all).await;

        let mut take = |index: usize| {
            (&mut publishes[index]).now_or_never();
            publishes[index].as_mut().take_output()
        };
        let results: Vec<_> = (0..sent.len()).map(&mut take).collect();
        // A return rides on whichever confirm comes next. So one that was confirmed just after we
        // looked at it may carry the return of a message that we then saw confirmed.
        let late: Vec<_> = (0..sent.len()).filter(|&i| results[i].is_none()).map(take).collect();
        let returned: BTreeSet<_> = results.iter().chain(&late).filter_map(returned).collect();

        let broken = results.iter().find(|result| !matches!(result, Some(Ok(_))));
        let answer = |((_, message), result): (&Head, &Option<_>)| {
            let kind = message.kind.as_deref().unwrap_or_default();
            if !returned.is_empty() && returned.contains(&(&message.id.to_string(), kind)) {
                return Answer::Returned;
            }
            // It carries another's return, so its own may be waiting for a confirm that never came.
            let is_unsure = matches!(result, Some(Ok(Confirmation::Ack(Some(_)))));
            match broken.filter(|_| is_unsure).unwrap_or(result) {
                Some(Ok(Confirmation::Ack(_))) => Answer::Confirmed,
                Some(Ok(Confirmation::Nack(_))) => Answer::Nacked,
                Some(Err(error)) => Answer::Cut(error.clone()),
                Some(Ok(Confirmation::NotRequested)) | None => Answer::Silence,
            }
        };
        sent.iter().zip(&results).map(answer).collect()
    }

    fn settle(&mut self, sent: &[Head<'a>], answers: &[Answer]) -> Result<Vec<Head<'a>>, Failure> {
        let mut cut = Vec::new();
        let mut cause: Option<&lapin::Error> = None;
        for (&(run, message), answer) in sent.iter().zip(answers) {
            let failure = match answer {
                Answer::Confirmed => {
                    self.progress.confirm_next(run, None);
                    continue;
                }
                Answer::Cut(error) => {
                    // Those sent after the channel closed only say that it was closed.
                    cause = cause.filter(|cause| cause.is_amqp_error()).or(Some(error));
                    self.progress.doubt(run);
                    cut.push((run, message));
                    continue;
                }
                Answer::Returned => Failure::blocked(format_args!(
                    "no queue is bound to exchange {:?} for routing key {:?}",
                    self.topic,
                    message.kind.as_deref().unwrap_or_default(),
                )),
                Answer::Nacked => Failure::blocked("a queue did not take it; it may be full"),
                Answer::Silence => Failure::unknown("RabbitMQ did not confirm it in time"),
            };
            self.progress.fail(run, failure);
        }
        let Some(cause) = cause else { return Ok(cut) };
        let failure = refusal(cause).ok_or_else(|| outage(cause.clone()))?;
        if let [(run, _)] = *sent {
            self.progress.fail(run, failure);
            cut.clear();
        }
        Ok(cut)
    }
}

async fn send(
    channel: &Channel,
    exchange: &ShortString,
    (routing_key, properties): (ShortString, BasicProperties),
    payload: &[u8],
) -> lapin::Result<Confirmation> {
    // Unless it is mandatory, the server confirms a message that no queue took.
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    channel.basic_publish(exchange.clone(), routing_key, options, payload, properties).await?.await
}

/// The id and routing key of the message, not necessarily its own, that came back with a confirm.
fn returned(result: &Option<lapin::Result<Confirmation>>) -> Option<(&str, &str)> {
    let Some(Ok(Confirmation::Ack(Some(back)) | Confirmation::Nack(Some(back)))) = result else {
        return None;
    };
    Some((back.properties.message_id().as_ref()?.as_str(), back.routing_key.as_str()))
}

/// The failure of the message that caused `error`, if any one message did.
fn refusal(error: &lapin::Error) -> Option<Failure> {
    let (kind, text) = channel_error(error)?;
    let reason = format!("RabbitMQ refused it: {text}");
    match kind {
        AMQPSoftError::PRECONDITIONFAILED if text.contains("message size") => {
            Some(Failure::reject(reason))
        }
        AMQPSoftError::PRECONDITIONFAILED => Some(Failure::blocked(reason)),
        // A topic permission bars one routing key; any other bars the whole exchange.
        AMQPSoftError::ACCESSREFUSED if text.contains("access to topic") => {
            Some(Failure::blocked(reason))
        }
        _ => None,
    }
}
