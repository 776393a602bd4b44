//! The consumer that a careful user would write with rdkafka and sqlx alone.
//!
//! One task reads the topic and spreads the messages over 16 workers by their keys. Each worker has
//! a connection, on which it records a message's id and has its effect, in one transaction for each
//! message. An offset is stored once all of its partition up to it has committed. It has no retries
//! and no dead letters: any error ends it.
//!
//! Given [`SeenIds`], the same loop asks that in place of its own table, and may take all that its
//! worker has waiting, up to a limit, in one transaction.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use rdkafka::Message;
use rdkafka::consumer::{Consumer as _, StreamConsumer};
use rdkafka::message::Headers;
use stormbox::SeenIds;
use stormbox::broker::header;
use stormbox::sql::sqlx::{self, Connection};
use stormbox::sql::{Dialect, SqlStore};
use stormbox_conformance::broker::plain::kafka::PlainKafka;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::consumer::Consumer;
use super::effects::Apply;
use crate::linked::uuid_type;
use crate::site::Engine;

/// As many as an inbox runs on one topic.
const WORKERS: usize = 16;
/// Deep enough that a worker with many keys seldom keeps the others waiting.
const QUEUED_MAX: usize = 2_000;

pub fn table(engine: Engine) -> String {
    let storage = if engine == Engine::Sqlite { "WITHOUT ROWID" } else { "" };
    format!("CREATE TABLE seen (id {} PRIMARY KEY) {storage}", uuid_type(engine))
}

/// A connection on which an id can be recorded.
pub trait Remember {
    const WORKERS: usize;

    /// Whether the id is new.
    fn remember(&mut self, id: Uuid) -> impl Future<Output = sqlx::Result<bool>> + Send;
}

macro_rules! remember {
    ($connection:ty, $workers:expr, $insert:literal) => {
        impl Remember for $connection {
            const WORKERS: usize = $workers;

            async fn remember(&mut self, id: Uuid) -> sqlx::Result<bool> {
                Ok(sqlx::query($insert).bind(id).execute(self).await?.rows_affected() == 1)
            }
        }
    };
}
remember!(sqlx::PgConnection, WORKERS, "INSERT INTO seen VALUES ($1) ON CONFLICT DO NOTHING");
remember!(sqlx::MySqlConnection, WORKERS, "INSERT IGNORE INTO seen VALUES (?)");
// There is one writer, so more workers would only sleep on its lock. An inbox runs one too.
remember!(sqlx::SqliteConnection, 1, "INSERT INTO seen VALUES (?) ON CONFLICT DO NOTHING");

struct Work {
    partition: i32,
    offset: i64,
    id: Uuid,
    payload: Vec<u8>,
}

struct Source {
    consumer: StreamConsumer,
    topic: String,
    offsets: Mutex<Offsets>,
}

pub async fn consume<DB: Dialect<Connection: Apply + Remember>>(
    job: &Consumer,
    seen: Option<SeenIds<SqlStore<DB>>>,
    batch_max: usize,
    shutdown: impl Future,
) -> Result<()> {
    let consumer: StreamConsumer = (PlainKafka::new(&job.broker)?.config())
        .set("group.id", &job.topic)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.offset.store", "false")
        // As an inbox sets them. By default a full queue stops the fetching for a second.
        .set("queued.max.messages.kbytes", "16384")
        .set("fetch.queue.backoff.ms", "10")
        .create()?;
    consumer.subscribe(&[&job.topic])?;
    let source = Arc::new(Source { consumer, topic: job.topic.clone(), offsets: <_>::default() });

    let (mut tasks, mut queues) = (JoinSet::new(), Vec::new());
    for _ in 0..DB::Connection::WORKERS {
        let (sender, receiver) = mpsc::channel(QUEUED_MAX);
        let connection = DB::Connection::connect(&job.database).await?;
        tasks.spawn(work::<DB>(connection, receiver, source.clone(), seen.clone(), batch_max));
        queues.push(sender);
    }
    tasks.spawn(spread(source, queues));
    tokio::select! {
        Some(ended) = tasks.join_next() => ended??,
        _ = shutdown => {}
    }
    tasks.shutdown().await;
    Ok(())
}

async fn spread(source: Arc<Source>, queues: Vec<mpsc::Sender<Work>>) -> Result<()> {
    loop {
        let message = source.consumer.recv().await?;
        let mut headers = message.headers().into_iter().flat_map(Headers::iter);
        let id = headers.find(|it| it.key == header::ID).and_then(|it| it.value);
        let work = Work {
            partition: message.partition(),
            offset: message.offset(),
            id: Uuid::try_parse_ascii(id.context("a message has no id")?)?,
            payload: message.payload().unwrap_or_default().into(),
        };
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(message.key());
        source.offsets().begin(work.partition, work.offset);
        queues[hash as usize % queues.len()].send(work).await.ok().context("a worker has ended")?;
    }
}

async fn work<DB: Dialect<Connection: Apply + Remember>>(
    mut connection: DB::Connection,
    mut queue: mpsc::Receiver<Work>,
    source: Arc<Source>,
    seen: Option<SeenIds<SqlStore<DB>>>,
    batch_max: usize,
) -> Result<()> {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, batch_max).await > 0 {
        let mut transaction = connection.begin().await?;
        let are_new = match (&seen, &batch[..]) {
            (None, [only]) => vec![transaction.remember(only.id).await?],
            (None, _) => bail!("only the bare check takes batches"),
            (Some(seen), [only]) => vec![seen.first_time(&mut transaction, only.id).await?],
            (Some(seen), _) => {
                let ids = Vec::from_iter(batch.iter().map(|work| work.id));
                seen.first_times(&mut transaction, ids).await?
            }
        };
        for (work, is_new) in batch.iter().zip(are_new) {
            if is_new {
                transaction.apply(&work.payload).await?;
            }
        }
        transaction.commit().await?;
        for Work { partition, offset, .. } in batch.drain(..) {
            if let Some(offset) = source.offsets().finish(partition, offset) {
                source.consumer.store_offset(&source.topic, partition, offset)?;
            }
        }
    }
    Ok(())
}

impl Source {
    fn offsets(&self) -> std::sync::MutexGuard<'_, Offsets> {
        self.offsets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each partition's offsets from its oldest unfinished one on, and whether each is finished.
#[derive(Default)]
struct Offsets(BTreeMap<i32, VecDeque<(i64, bool)>>);

impl Offsets {
    fn begin(&mut self, partition: i32, offset: i64) {
        self.0.entry(partition).or_default().push_back((offset, false));
    }

    /// The offset up to which all is finished, if that has moved.
    fn finish(&mut self, partition: i32, offset: i64) -> Option<i64> {
        let open = self.0.get_mut(&partition)?;
        let place = open.binary_search_by_key(&offset, |&(offset, _)| offset).ok()?;
        open[place].1 = true;
        let finished = std::iter::from_fn(|| open.pop_front_if(|(_, is_finished)| *is_finished));
        finished.last().map(|(offset, _)| offset)
    }
}

#[cfg(test)]
mod tests {
    use super::Offsets;

    #[test]
    fn an_offset_is_stored_only_when_all_before_it_have_committed() {
        let mut offsets = Offsets::default();
        [(0, 5), (0, 6), (0, 8), (1, 6)].into_iter().for_each(|(on, at)| offsets.begin(on, at));
        let stored = [(0, 6), (1, 6), (0, 5), (0, 8)].map(|(on, at)| offsets.finish(on, at));
        assert_eq!(stored, [None, Some(6), Some(6), Some(8)]);
    }
}
