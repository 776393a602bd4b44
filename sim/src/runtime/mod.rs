//! What the world needs of a deterministic runtime.

#[cfg(madsim)]
mod madsim;
mod turmoil;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

/// The runtime under a simulation. A seed replays on the one that it ran on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum RuntimeKind {
    /// A Tokio runtime for each host, stepped in ticks. It works in any build.
    Turmoil,
    /// Random task order, and no cost for idle time. It needs `--cfg madsim`.
    Madsim,
}

impl RuntimeKind {
    /// The quickest one in this build.
    pub const FASTEST: Self = if cfg!(madsim) { Self::Madsim } else { Self::Turmoil };

    /// Whether this build has it.
    pub fn is_built(self) -> bool {
        self == Self::Turmoil || cfg!(madsim)
    }
}

/// A machine, by its number.
pub(crate) type Host = usize;
pub(crate) type Task = BoxFuture<'static, ()>;
/// A datagram: what its receiver does on getting it. Nothing is serialised.
pub(crate) type Letter = Box<dyn FnOnce() + Send>;

pub(crate) trait Runtime: Send + Sync + 'static {
    /// The time since the run began.
    fn now(&self) -> Duration;
    fn sleep(&self, duration: Duration) -> Task;
    /// Runs `task` on the caller's host.
    fn spawn(&self, task: Task);
    /// Ends every task on `host`, and then runs `main` there if there is one.
    fn reboot(&self, host: Host, main: Option<Task>);
    /// Sends `letter`, which arrives a few milliseconds later unless the link is cut.
    fn send(&self, from: Host, to: Host, letter: Letter);
    fn set_cut(&self, from: Host, to: Host, is_cut: bool);
}

/// How many hosts there are, and on which of them the main task runs.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub hosts: usize,
    pub main: Host,
}

/// Runs a simulation on this thread until its main task ends. madsim needs a fresh thread.
pub(crate) fn simulate(
    kind: RuntimeKind,
    seed: u64,
    layout: Layout,
    main: impl FnOnce(Arc<dyn Runtime>) -> Task,
) {
    match kind {
        RuntimeKind::Turmoil => turmoil::simulate(seed, layout, main),
        #[cfg(madsim)]
        RuntimeKind::Madsim => madsim::simulate(seed, layout, main),
        #[cfg(not(madsim))]
        RuntimeKind::Madsim => panic!("this build has no madsim"),
    }
}
