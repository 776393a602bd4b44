//! Criterion's benchmarks of the library, on servers that start when one first needs them.
//!
//! ```sh
//! cargo bench -p stormbox-loadtest                       # all of them
//! cargo bench -p stormbox-loadtest -- polling/postgres   # those whose names match
//! cargo test -p stormbox-loadtest --benches              # each once, on a tiny input
//! ```
//!
//! They show what a change does. For figures beside the peers, see `cargo loadtest`.

mod relaying;
mod testing;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput};
use stormbox::Settings;
use stormbox_loadtest::benchmarks::enqueue::{self, Way, Writer};
use stormbox_loadtest::benchmarks::inbox::Consumption;
use stormbox_loadtest::linked;
use stormbox_loadtest::plan::Trial;
use stormbox_loadtest::results::Quantity;
use stormbox_loadtest::site::{self, Broker, Database, Engine, Lifetime, Site};
use stormbox_matrix::on_database;
use tokio::runtime::Runtime;
use tokio::sync::Mutex;

use self::relaying::{Plan, Relays};
use self::testing::drain;

const ENGINES: [Engine; 3] = [Engine::Postgres, Engine::MySql, Engine::Sqlite];

type Shared = Arc<Mutex<Writer>>;
type Group<'a> = BenchmarkGroup<'a, WallTime>;

fn main() -> Result<()> {
    let runtime = Runtime::new()?;
    let _inside = runtime.enter();
    let logs = concat!(env!("CARGO_TARGET_TMPDIR"), "/bench-logs").into();
    let site = Site::new(site::Settings { logs, ..Default::default() });
    // Only `cargo bench` passes `--bench`, and a debug build's times mean nothing.
    let has = |flag| std::env::args_os().any(|argument| argument == flag);
    let is_tiny = !has("--bench") || has("--test") || cfg!(debug_assertions);
    let bench = Bench { runtime: &runtime, site, is_tiny };

    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(4))
        .configure_from_args();
    bench.enqueue(&mut criterion.benchmark_group("enqueue"));
    bench.polling(&mut criterion.benchmark_group("polling"));
    bench.relaying(&mut criterion.benchmark_group("relaying"));
    bench.inbox(&mut criterion.benchmark_group("inbox"));
    bench.testing(&mut criterion.benchmark_group("testing-drain"));
    criterion.final_summary();
    Ok(())
}

struct Bench<'a> {
    runtime: &'a Runtime,
    site: Site,
    is_tiny: bool,
}

impl Bench<'_> {
    fn enqueue(&self, group: &mut Group) {
        for (name, engine, rows) in enqueue::CASES {
            let start =
                async || Ok(Shared::new(Writer::new(&self.site, engine, rows).await?.into()));
            // On a worker, so that no reply has to wake a second thread.
            let commit = async |writer: &mut Shared| {
                let mut writer = writer.clone().lock_owned().await;
                tokio::spawn(async move { writer.commit(Way::Library).await }).await?
            };
            let verify = async |writer: Shared| writer.lock().await.verify().await;
            self.time(group, name, rows, start, commit, verify);
        }
    }

    /// With a broker that confirms at once.
    fn polling(&self, group: &mut Group) {
        for engine in ENGINES {
            for (batch_rows, relays) in [(100, 1), (500, 1), (2_000, 1), (2_000, 2), (2_000, 4)] {
                // Relays learn of one another at their second heartbeat.
                let sharing =
                    if relays > 1 { Settings::default().lease / 5 } else { <_>::default() };
                group.warm_up_time(sharing + Duration::from_millis(500));
                let name = format!("{engine}/batch-{batch_rows}/pollers-{relays}");
                self.drain(group, &name, Plan { batch_rows, relays, ..self.plan(engine) });
            }
        }
    }

    fn relaying(&self, group: &mut Group) {
        for broker in [Broker::Kafka, Broker::RabbitMq] {
            for engine in ENGINES {
                let plan = Plan { broker: Some(broker), ..self.plan(engine) };
                self.drain(group, &format!("{engine}-{broker}"), plan);
            }
        }
    }

    /// Each iteration is a short run of `cargo loadtest inbox`, on a new topic and database.
    fn inbox(&self, group: &mut Group) {
        let count = self.count(3_000);
        for engine in ENGINES {
            let program = env!("CARGO_BIN_EXE_stormbox-loadtest");
            let start = async || Ok(Consumption::by_stormbox(engine, count, program));
            let consume = async |trial: &mut Consumption| {
                let rate = trial.run(&self.site).await?.get(Quantity::RATE).context("no rate")?;
                self.site.remove(Lifetime::Run).await;
                Ok(Duration::from_secs_f64(count as f64 / rate))
            };
            self.time(group, &engine.to_string(), count, start, consume, async |_| Ok(()));
        }
    }

    fn testing(&self, group: &mut Group) {
        let count = 10;
        for engine in ENGINES {
            let start = async || linked::database(&self.site, engine).await;
            let once = async |it: &mut Database| on_database!(it.url, drain(&it.url, count));
            self.time(group, &engine.to_string(), count, start, once, async |_| Ok(()));
        }
    }

    fn count(&self, full: u64) -> u64 {
        if self.is_tiny { 200 } else { full }
    }

    fn plan(&self, engine: Engine) -> Plan {
        let batch_rows = Settings::default().batch_rows;
        Plan { engine, broker: None, batch_rows, relays: 1, backlog: self.count(20_000) }
    }

    fn drain(&self, group: &mut Group, name: &str, plan: Plan) {
        let start = async || Relays::start(&self.site, plan).await;
        self.time(group, name, plan.backlog, start, Relays::drain, Relays::stop);
    }

    /// Sums the times that `once` returns. `start` runs only if criterion's filter wants `name`.
    fn time<T>(
        &self,
        group: &mut Group,
        name: &str,
        messages: u64,
        start: impl AsyncFn() -> Result<T>,
        once: impl AsyncFn(&mut T) -> Result<Duration>,
        finish: impl AsyncFnOnce(T) -> Result<()>,
    ) {
        let mut subject = None;
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(messages));
        group.bench_function(name, |bencher| {
            let subject = subject.get_or_insert_with(|| self.wait(name, start()));
            bencher.iter_custom(|times| (0..times).map(|_| self.wait(name, once(subject))).sum());
        });
        if let Some(subject) = subject {
            self.wait(name, finish(subject));
            self.runtime.block_on(self.site.remove(Lifetime::Run));
        }
    }

    /// Criterion knows of no failure but a panic.
    fn wait<T>(&self, name: &str, work: impl Future<Output = Result<T>>) -> T {
        self.runtime.block_on(work).unwrap_or_else(|error| panic!("{name}: {error:#}"))
    }
}
