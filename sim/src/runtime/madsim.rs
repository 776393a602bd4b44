//! The world on madsim: its nodes, its timers and its random task order.
//!
//! A datagram is one timer here. madsim's own endpoints take three, and add 2 ms to each.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use madsim::runtime::Handle;
use madsim::task::NodeId;
use madsim::time::{Sleep, TimeHandle};
use parking_lot::Mutex;

use super::{Host, Layout, Letter, Runtime, Task};

const LATENCY_MICROS: std::ops::Range<u64> = 1000..5000;

struct Madsim {
    time: TimeHandle,
    nodes: Vec<NodeId>,
    network: Mutex<Network>,
    mailbox: Arc<Mailbox>,
}

struct Network {
    cuts: BTreeSet<(Host, Host)>,
    random: fastrand::Rng,
}

/// The letters whose time has come.
#[derive(Default)]
struct Mailbox {
    letters: Mutex<Vec<Letter>>,
    reader: AtomicWaker,
}

/// A letter on its way. Its timer wakes it, which puts it in the mailbox.
struct InFlight(Mutex<Option<Letter>>, Arc<Mailbox>);

impl Wake for InFlight {
    fn wake(self: Arc<Self>) {
        self.1.letters.lock().extend(self.0.lock().take());
        self.1.reader.wake();
    }
}

pub(super) fn simulate(seed: u64, layout: Layout, main: impl FnOnce(Arc<dyn Runtime>) -> Task) {
    let madsim = madsim::runtime::Runtime::with_seed_and_config(seed, madsim::Config::default());
    let nodes: Vec<_> = (0..layout.hosts).map(|_| madsim.create_node().build()).collect();
    let mailbox = Arc::<Mailbox>::default();
    let network =
        Mutex::new(Network { cuts: BTreeSet::new(), random: fastrand::Rng::with_seed(seed) });
    let runtime = Arc::new(Madsim {
        time: madsim.block_on(async { TimeHandle::current() }),
        nodes: nodes.iter().map(|node| node.id()).collect(),
        network,
        mailbox: mailbox.clone(),
    });

    // Servers are never rebooted, so one task on one of their hosts can open all letters.
    let server = &nodes[layout.main];
    server.spawn(std::future::poll_fn(move |context| {
        mailbox.reader.register(context.waker());
        let letters = std::mem::take(&mut *mailbox.letters.lock());
        letters.into_iter().for_each(|letter| letter());
        Poll::<()>::Pending
    }));
    let main = server.spawn(main(runtime.clone()));
    madsim.block_on(async {
        main.await.expect("nothing cancels the main task");
        // Tasks, timers and letters hold one another, and would outlive the runtime.
        nodes.iter().for_each(|node| Handle::current().kill(node.id()));
        madsim::time::sleep(Duration::from_hours(24 * 365 * 30)).await;
        let unread = std::mem::take(&mut *runtime.mailbox.letters.lock());
        drop((unread, runtime.mailbox.reader.take()));
    });
}

impl Runtime for Madsim {
    fn now(&self) -> Duration {
        self.time.elapsed()
    }

    fn sleep(&self, duration: Duration) -> Task {
        Box::pin(Timer { sleep: self.time.sleep(duration), waker: None })
    }

    fn spawn(&self, task: Task) {
        madsim::task::spawn(task);
    }

    fn reboot(&self, host: Host, main: Option<Task>) {
        let (handle, node) = (Handle::current(), self.nodes[host]);
        handle.kill(node);
        if let Some(main) = main {
            handle.restart(node);
            handle.get_node(node).expect("the node exists").spawn(main);
        }
    }

    fn send(&self, from: Host, to: Host, letter: Letter) {
        let mut network = self.network.lock();
        if network.cuts.contains(&(from, to)) {
            drop(network);
            return;
        }
        let latency = Duration::from_micros(network.random.u64(LATENCY_MICROS));
        let waker = Waker::from(Arc::new(InFlight(Mutex::new(Some(letter)), self.mailbox.clone())));
        let _ = Pin::new(&mut self.time.sleep(latency)).poll(&mut Context::from_waker(&waker));
    }

    fn set_cut(&self, from: Host, to: Host, is_cut: bool) {
        let cuts = &mut self.network.lock().cuts;
        let _ = if is_cut { cuts.insert((from, to)) } else { cuts.remove(&(from, to)) };
    }
}

/// madsim's `Sleep` sets a new timer at every poll. This sets one.
struct Timer {
    sleep: Sleep,
    waker: Option<Waker>,
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.sleep.is_elapsed() {
            return Poll::Ready(());
        }
        if self.waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            return Poll::Pending;
        }
        self.waker = Some(context.waker().clone());
        Pin::new(&mut self.sleep).poll(context)
    }
}
