//! How fast `bank-transfer` simulates on one core, beside the bare runtime in the same run.
//!
//! `ci/sim bench` runs it on both runtimes. With `--quick` it only shows that it works.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use stormbox_scenarios::catalog;
use stormbox_sim::{Case, RuntimeKind, Sweep};

/// As many hosts as the bank has.
const CLIENTS: u8 = 6;
const ROUNDS: usize = 5;

fn main() -> anyhow::Result<()> {
    let is_quick =
        !std::env::args().any(|it| it == "--bench") || std::env::args().any(|it| it == "--quick");
    let bank = [Case { name: String::new(), scenario: catalog::find("bank-transfer")? }];
    println!("runtime  times real time  messages/s  calls/s  bare calls/s  share of bare");
    for runtime in
        [RuntimeKind::Turmoil, RuntimeKind::Madsim].into_iter().filter(|it| it.is_built())
    {
        let (seeds, calls) = match runtime {
            _ if is_quick => (1, 100),
            RuntimeKind::Turmoil => (10, 10_000),
            RuntimeKind::Madsim => (60, 50_000),
        };
        let round = |number: usize| {
            let sweep = Sweep {
                first: number as u64 * seeds,
                seeds,
                time_limit: None,
                jobs: NonZeroUsize::MIN,
                runtime,
            };
            let (summary, wall) = timed(|| sweep.run(&bank, |_| {}));
            assert!(summary.failures.is_empty(), "a run that breaks a promise has no figure");
            let ((), bare_wall) = timed(|| {
                std::thread::spawn(move || bare(runtime, calls)).join().expect("no panic")
            });
            let (ours, bare) =
                (summary.calls as f64 / wall, f64::from(calls * u32::from(CLIENTS)) / bare_wall);
            [
                summary.simulated.as_secs_f64() / wall,
                summary.tally.messages as f64 / wall,
                ours,
                bare,
                ours / bare,
            ]
        };
        let rounds: Vec<_> = (0..if is_quick { 1 } else { ROUNDS }).map(round).collect();
        let [times, messages, calls, bare, share] = std::array::from_fn(|column| {
            let mut values: Vec<_> = rounds.iter().map(|round| round[column]).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        });
        println!(
            "{runtime:7}  {times:15.0}  {messages:10.0}  {calls:7.0}  {bare:12.0}  {share:13.2}"
        );
    }
    Ok(())
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let began = Instant::now();
    (work(), began.elapsed().as_secs_f64())
}

/// Each client makes `calls` requests of one echoing server, over the runtime's own datagrams.
fn bare(runtime: RuntimeKind, calls: u32) {
    match runtime {
        RuntimeKind::Turmoil => bare_turmoil(calls),
        #[cfg(madsim)]
        RuntimeKind::Madsim => bare_madsim(calls),
        #[cfg(not(madsim))]
        RuntimeKind::Madsim => unreachable!("this build has no madsim"),
    }
}

fn bare_turmoil(calls: u32) {
    use turmoil::net::UdpSocket;
    let tick = Duration::from_millis(5);
    let mut sim = turmoil::Builder::new()
        .simulation_duration(Duration::MAX)
        .tick_duration(tick)
        .max_message_latency(tick * 2)
        .build();
    sim.host("server", || async {
        let socket = UdpSocket::bind("0.0.0.0:1").await?;
        loop {
            let (_, client) = socket.recv_from(&mut [0; 8]).await?;
            socket.send_to(&[0; 8], client).await?;
        }
    });
    let server = (sim.lookup("server"), 1);
    for client in 0..CLIENTS {
        sim.client(format!("client-{client}"), async move {
            let socket = UdpSocket::bind("0.0.0.0:1").await?;
            tokio::time::sleep(tick).await;
            for _ in 0..calls {
                socket.send_to(&[0; 8], server).await?;
                socket.recv_from(&mut [0; 8]).await?;
            }
            Ok(())
        });
    }
    sim.run().expect("no host fails");
}

#[cfg(madsim)]
fn bare_madsim(calls: u32) {
    use madsim::net::Endpoint;
    let runtime = madsim::runtime::Runtime::new();
    let address = |host| std::net::SocketAddr::from(([10, 0, 0, host], 1));
    let node = |host| runtime.create_node().ip(address(host).ip()).build();
    node(100).spawn(async move {
        let endpoint = Endpoint::bind(address(100)).await.expect("bind");
        while let Ok((request, client)) = endpoint.recv_from_raw(0).await {
            endpoint.send_to_raw(client, 0, request).await.expect("send");
        }
    });
    let client = |host| {
        node(host).spawn(async move {
            let endpoint = Endpoint::bind(address(host)).await.expect("bind");
            madsim::time::sleep(Duration::from_millis(5)).await;
            for _ in 0..calls {
                endpoint.send_to_raw(address(100), 0, Box::new(())).await.expect("send");
                endpoint.recv_from_raw(0).await.expect("receive");
            }
        })
    };
    let clients = futures_util::future::try_join_all((1..=CLIENTS).map(client));
    runtime.block_on(clients).expect("no client fails");
}
