//! What it costs to write a message, beside a bare INSERT of the same bytes.
//!
//! One connection commits durable transactions, one after another: of one message (`single`), or of
//! 1,000 (`batch`). The messages have 1,000 keys and 256 bytes, and no relay runs. The clock runs
//! from BEGIN to the end of COMMIT, and covers the making of ids but not of payloads.
//!
//! | Subject | Writes |
//! |---|---|
//! | `stormbox` | `Outbox::enqueue` or `enqueue_all`, of the library linked into this program. |
//! | `bare` | A UUIDv7, topic, key, kind and payload, to a table with only an auto-increment key. |
//! | `plain-sql` | The documented INSERT into the outbox, which leaves the id to the database. |
//! | `typed` | The same as `stormbox` from a derived `Message`, whose JSON has about 256 bytes. Encoding is timed. |
//! | `traced` | The same as `stormbox` with a `traceparent` header. |
//!
//! `bare` and `plain-sql` use one prepared statement. For a batch it takes arrays on PostgreSQL,
//! and has a row of parameters for each message elsewhere.
//!
//! The differences are smaller than a machine's drift over seconds, so the subjects share each run.
//! They take turns transaction by transaction, in random order, and a subject's rate is its messages
//! over the sum of its own transactions' times. On SQLite each has a file of its own, so that it
//! pays for its own checkpoints. Afterwards the tables must hold as many rows as were written.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stormbox::sql::sqlx::{self, AssertSqlSafe, Connection};
use stormbox::sql::{Dialect, MySqlStore, Options, PostgresStore, SqlStore, SqliteStore};
use stormbox::{Envelope, IntoEnvelope, Message, Outbox};
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::linked::{self, Client, counter_column, uuid_type};
use crate::messages::Messages;
use crate::plan::{Benchmark, Case, Size, Trial};
use crate::results::{Bound, Broken, Measurement, Quantity, STORMBOX, Target};
use crate::site::{Engine, OUTBOX, Site};

pub const BATCH: u64 = 1_000;
const BARE: &str = "bare";
const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
/// What an [`Event`]'s JSON has beside its text.
const JSON_BYTES: usize = r#"{"account":"key-100","text":""}"#.len();

/// Each case's name, database and messages in a transaction.
pub const CASES: [(&str, Engine, u64); 6] = [
    ("postgres-single", Engine::Postgres, 1),
    ("postgres-batch", Engine::Postgres, BATCH),
    ("mysql-single", Engine::MySql, 1),
    ("mysql-batch", Engine::MySql, BATCH),
    ("sqlite-single", Engine::Sqlite, 1),
    ("sqlite-batch", Engine::Sqlite, BATCH),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Library,
    Bare,
    PlainSql,
    Typed,
    Traced,
}

const WAYS: usize = 5;
const SUBJECTS: [(&str, Way); WAYS] = [
    (STORMBOX, Way::Library),
    (BARE, Way::Bare),
    ("plain-sql", Way::PlainSql),
    ("typed", Way::Typed),
    ("traced", Way::Traced),
];

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "orders", kind = "load.typed")]
struct Event {
    #[key]
    account: Option<String>,
    text: String,
}

pub fn benchmark(size: Size) -> Benchmark {
    let duration = size.pick(Duration::from_secs(5), Duration::from_millis(30));
    let cases = CASES.map(|(name, engine, rows)| {
        let contest = Rc::new(Contest { engine, rows, duration, unclaimed: RefCell::default() });
        let case = SUBJECTS.into_iter().fold(Case::new(name), |case, (name, way)| {
            case.subject(name, Entrant { contest: contest.clone(), way })
        });
        case.target(Target::new(Quantity::RATE, Bound::AtLeast(0.9)).times(BARE))
    });
    let about = "Writing one message or 1,000 in a transaction, beside a bare INSERT";
    Benchmark { name: "enqueue", about, cases: cases.into() }
}

/// The run that a case's subjects share.
struct Contest {
    engine: Engine,
    rows: u64,
    duration: Duration,
    /// The last run's figures that their subjects have not yet been asked for.
    unclaimed: RefCell<Vec<(Way, Measurement)>>,
}

struct Entrant {
    contest: Rc<Contest>,
    way: Way,
}

#[async_trait(?Send)]
impl Trial for Entrant {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let unclaimed = &self.contest.unclaimed;
        loop {
            let own = unclaimed.borrow_mut().extract_if(.., |(way, _)| *way == self.way).next();
            match own {
                Some((_, measurement)) => return Ok(measurement),
                None => drop(unclaimed.replace(self.contest.run(site).await?)),
            }
        }
    }
}

impl Contest {
    async fn run(&self, site: &Site) -> Result<Vec<(Way, Measurement)>> {
        let mut writers = Vec::new();
        for _ in 0..if self.engine == Engine::Sqlite { SUBJECTS.len() } else { 1 } {
            writers.push(Writer::new(site, self.engine, self.rows).await?);
        }
        // On a worker, which reads the socket itself. Waking this thread for each reply would add
        // the same time to every subject, and bring their ratios nearer to 1.
        let mut task = JoinSet::new();
        task.spawn(take_turns(writers, self.duration));
        let times = task.join_next().await.expect("one task was spawned")??;
        let measurements = SUBJECTS.into_iter().zip(times).map(|((_, way), mut times)| {
            times.sort();
            let seconds = times.iter().sum::<Duration>().as_secs_f64();
            let measurement = Measurement::default()
                .with(Quantity::RATE, self.rows as f64 * times.len() as f64 / seconds)
                .with(Quantity::P50, times[times.len() / 2].as_secs_f64() * 1e3);
            (way, measurement)
        });
        Ok(measurements.collect())
    }
}

/// The times of each subject's transactions, of which there is at least one.
async fn take_turns(mut writers: Vec<Writer>, duration: Duration) -> Result<[Vec<Duration>; WAYS]> {
    let mut times: [Vec<_>; WAYS] = Default::default();
    let (mut order, writer_count) = (Vec::from_iter(0..WAYS), writers.len());
    // The first stretch prepares the statements and warms the caches.
    for stretch in [duration / 20, duration] {
        times.iter_mut().for_each(Vec::clear);
        let began = Instant::now();
        while times[0].is_empty() || began.elapsed() < stretch {
            fastrand::shuffle(&mut order);
            for &subject in &order {
                let writer = &mut writers[subject % writer_count];
                times[subject].push(writer.commit(SUBJECTS[subject].1).await?);
            }
        }
    }
    for writer in &mut writers {
        writer.verify().await?;
    }
    Ok(times)
}

/// One connection to a new database, which commits the same number of messages at a time.
pub struct Writer {
    client: Client,
    outboxes: Outboxes,
    messages: Messages,
    rows: u64,
    /// For each [`Way`].
    written: [u64; WAYS],
    bare_insert: Arc<str>,
    plain_insert: Arc<str>,
}

enum Outboxes {
    Postgres(Outbox<PostgresStore>),
    MySql(Outbox<MySqlStore>),
    Sqlite(Outbox<SqliteStore>),
}

/// Binds each message's values in turn, and commits.
macro_rules! insert_rows {
    ($on:expr, $sql:expr, $with_id:expr, $messages:expr) => {{
        let mut transaction = $on.begin().await?;
        let mut query = sqlx::query($sql);
        for Envelope { topic, key, kind, payload, .. } in $messages {
            if $with_id {
                query = query.bind(Uuid::now_v7());
            }
            query = query.bind(&**topic).bind(key).bind(kind).bind(&**payload);
        }
        query.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }};
}

impl Writer {
    pub async fn new(site: &Site, engine: Engine, rows: u64) -> Result<Self> {
        let database = linked::database(site, engine).await?;
        let (place, uuid) = (counter_column(engine), uuid_type(engine));
        let bytes = if engine == Engine::Postgres { "bytea" } else { "BLOB" };
        let table = format!(
            "CREATE TABLE {BARE} ({place}, id {uuid} NOT NULL, topic VARCHAR(255) NOT NULL,
                message_key VARCHAR(255), kind VARCHAR(255), payload {bytes} NOT NULL)"
        );
        database.script(table).await?;
        let (url, options) = (&database.url, &Options::default());
        let outboxes = match engine {
            Engine::Postgres => Outboxes::Postgres(Outbox::new(SqlStore::open(url, options)?)),
            Engine::MySql => Outboxes::MySql(Outbox::new(SqlStore::open(url, options)?)),
            Engine::Sqlite => Outboxes::Sqlite(Outbox::new(SqlStore::open(url, options)?)),
        };
        let columns = ["id", "topic", "message_key", "kind", "payload"];
        Ok(Self {
            client: Client::connect(engine, url).await?,
            outboxes,
            messages: Messages::usual(&[Event::TOPIC.into()]),
            rows,
            written: [0; WAYS],
            bare_insert: insert(engine, BARE, &columns, rows).into(),
            plain_insert: insert(engine, OUTBOX, &columns[1..], rows).into(),
        })
    }

    /// Commits one transaction, and returns how long that took.
    pub async fn commit(&mut self, way: Way) -> Result<Duration> {
        let first = self.written[way as usize];
        let (mut messages, mut events) = (Vec::new(), Vec::new());
        for number in first..first + self.rows {
            let envelope = || linked::envelope(&self.messages, number);
            match way {
                Way::Typed => {
                    let text = self.messages.payload(number).split_off(JSON_BYTES);
                    events.push(Event { account: self.messages.key(number), text });
                }
                Way::Traced => messages.push(envelope().with_header("traceparent", TRACEPARENT)),
                _ => messages.push(envelope()),
            }
        }
        let began = Instant::now();
        match way {
            Way::Library | Way::Traced => self.enqueue(messages).await?,
            Way::Typed => self.enqueue(Vec::from_iter(&events)).await?,
            Way::Bare => self.insert(self.bare_insert.clone(), true, messages).await?,
            Way::PlainSql => self.insert(self.plain_insert.clone(), false, messages).await?,
        }
        self.written[way as usize] += self.rows;
        Ok(began.elapsed())
    }

    /// Fails unless the tables hold as many rows as were written.
    pub async fn verify(&mut self) -> Result<()> {
        let [library, bare, plain, typed, traced] = self.written;
        for (table, written) in [
            (OUTBOX.into(), library + plain + typed + traced),
            (format!("{OUTBOX} WHERE kind = '{}'", Event::KIND), typed),
            (format!("{OUTBOX} WHERE headers LIKE '%{TRACEPARENT}%'"), traced),
            (BARE.into(), bare),
        ] {
            let held = self.client.integer(&format!("SELECT count(*) FROM {table}")).await?;
            ensure!(held == written, Broken(format!("{table} holds {held} rows of {written}")));
        }
        Ok(())
    }

    async fn enqueue(&mut self, messages: Vec<impl IntoEnvelope>) -> Result<()> {
        match (&self.outboxes, &mut self.client) {
            (Outboxes::Postgres(to), Client::Postgres(on)) => enqueue(to, on, messages).await,
            (Outboxes::MySql(to), Client::MySql(on)) => enqueue(to, on, messages).await,
            (Outboxes::Sqlite(to), Client::Sqlite(on)) => enqueue(to, on, messages).await,
            _ => unreachable!("both were made for one engine"),
        }
    }

    async fn insert(&mut self, sql: Arc<str>, with_id: bool, all: Vec<Envelope>) -> Result<()> {
        let sql = AssertSqlSafe(sql);
        match &mut self.client {
            Client::Postgres(on) if all.len() > 1 => {
                let mut transaction = on.begin().await?;
                let mut query = sqlx::query(sql);
                if with_id {
                    query = query.bind(Vec::from_iter(all.iter().map(|_| Uuid::now_v7())));
                }
                let query = query
                    .bind(Vec::from_iter(all.iter().map(|it| &*it.topic)))
                    .bind(Vec::from_iter(all.iter().map(|it| it.key.as_deref())))
                    .bind(Vec::from_iter(all.iter().map(|it| it.kind.as_deref())))
                    .bind(Vec::from_iter(all.iter().map(|it| &*it.payload)));
                query.execute(&mut *transaction).await?;
                Ok(transaction.commit().await?)
            }
            client => linked::with_connection!(client, on => insert_rows!(on, sql, with_id, &all)),
        }
    }
}

async fn enqueue<DB: Dialect>(
    outbox: &Outbox<SqlStore<DB>>,
    connection: &mut DB::Connection,
    messages: Vec<impl IntoEnvelope>,
) -> Result<()> {
    let mut transaction = connection.begin().await?;
    match <[_; 1]>::try_from(messages) {
        Ok([message]) => drop(outbox.enqueue(&mut transaction, message).await?),
        Err(messages) => drop(outbox.enqueue_all(&mut transaction, messages).await?),
    }
    Ok(transaction.commit().await?)
}

fn insert(engine: Engine, table: &str, columns: &[&str], rows: u64) -> String {
    let parameter =
        |place| if engine == Engine::Postgres { format!("${place}") } else { "?".into() };
    let row = format!("({})", Vec::from_iter((1..=columns.len()).map(parameter)).join(", "));
    let source = match engine {
        Engine::Postgres if rows > 1 => format!("SELECT * FROM unnest{row}"),
        _ => format!("VALUES {}", vec![row; rows as usize].join(", ")),
    };
    format!("INSERT INTO {table} ({}) {source}", columns.join(", "))
}
