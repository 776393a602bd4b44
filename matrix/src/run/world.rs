//! Does to real processes, links and servers what the director says.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use stormbox::store::Limit;
use stormbox_scenarios::{Cue, Director, FaultKind, Server, Strike};
use stormbox_servers::Kind;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};

use super::crashes::Crashes;
use super::history::History;
use super::links::Links;
use super::troupe::{Call, Troupe};
use super::{Site, chore};
use crate::child::protocol::{Question, Reply};
use crate::job::killed_by;

/// Long enough for a Kafka group to deal its partitions again.
const STRANGER_STAY: Duration = Duration::from_secs(3);

pub struct World<'a> {
    site: &'a Site<'a>,
    history: History,
    director: Director,
    /// The strikes that have begun and not ended.
    active: Vec<Strike>,
    // Processes are dropped before their links, so that none sees its link go.
    troupe: Troupe,
    calls: mpsc::UnboundedReceiver<Call>,
    links: Links,
    database: Crashes,
    broker: Crashes,
    strangers: JoinSet<()>,
    progress: watch::Sender<Progress>,
}

/// How near its end a run is.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub healed: bool,
    pub transfers_done: bool,
}

impl<'a> World<'a> {
    pub(super) fn new(site: &'a Site, links: Links, history: History, logs: &Path) -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        Self {
            site,
            director: Director::new(&site.job.plan),
            active: Vec::new(),
            troupe: Troupe::new(site, &links, &history, logs, sender),
            calls,
            links,
            history,
            database: Crashes::new(site.database.clone()),
            broker: Crashes::new(site.broker.clone()),
            strangers: JoinSet::new(),
            progress: watch::Sender::default(),
        }
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Goes on for as long as it is polled.
    pub async fn run(&mut self) -> Result<Infallible> {
        let ready = chore("starting the processes", self.assemble()).await?;
        let began = self.history.begin();
        for call in ready {
            self.answer(call).await?;
        }
        loop {
            let next_cue = self.director.next_cue_at();
            let due = began + next_cue.unwrap_or_default();
            tokio::select! {
                biased;
                () = sleep_until(due), if next_cue.is_some() => self.take_cue().await?,
                Some(ended) = self.database.recovery() => self.record_ends(ended?),
                Some(ended) = self.broker.recovery() => self.record_ends(ended?),
                Some(call) = self.calls.recv() => self.answer(call).await?,
            }
            self.report_progress();
        }
    }

    /// Starts the processes, and waits until all have connected. Otherwise a busy machine would
    /// spend the scenario's first seconds on that.
    async fn assemble(&mut self) -> Result<Vec<Call>> {
        self.troupe.suffer(&[]).await?;
        let (mut ready, all) = (Vec::new(), self.site.job.plan.processes.all().count());
        while ready.len() < all
            && let Some(call) = self.calls.recv().await
        {
            match call.question {
                Some(Question::Ready) => ready.push(call),
                _ => self.answer(call).await?,
            }
        }
        Ok(ready)
    }

    async fn take_cue(&mut self) -> Result<()> {
        match self.director.take_due(self.history.now()) {
            Some(Cue::Begin(strike)) => self.begin(strike).await,
            Some(Cue::End(strike)) => self.end(strike).await,
            // The run heals only once its servers are back too.
            Some(Cue::Heal) | None => Ok(()),
        }
    }

    fn report_progress(&mut self) {
        let healed =
            self.director.next_cue_at().is_none() && self.database.is_up() && self.broker.is_up();
        let progress = Progress { healed, transfers_done: self.troupe.are_transfers_done() };
        if healed && !self.progress.borrow().healed {
            self.record(&Cue::Heal);
        }
        self.progress.send_replace(progress);
    }

    async fn answer(&mut self, Call { process, question, reply }: Call) -> Result<()> {
        if reply.is_closed() {
            return Ok(());
        }
        let mut answer = Reply::default();
        match question {
            Some(Question::Visit(visit)) => {
                for strike in self.director.visit(self.history.now(), process, visit) {
                    answer.mishaps.push(strike.mishap());
                    self.begin(strike).await?;
                }
            }
            Some(Question::MissingTopics) => {
                let faults = self.active.iter().map(|strike| &strike.fault);
                let missing = faults.filter(|fault| fault.kind == FaultKind::MissingTopic);
                answer.missing_topics = missing.filter_map(|fault| fault.topic.clone()).collect();
            }
            Some(Question::Ready) => {}
            Some(Question::TransfersDone) => self.troupe.note_transfers_done(process),
            None => {
                self.troupe.bury(process).await?;
                self.troupe.suffer(&self.active).await?;
            }
        }
        // The strike may have killed the one who asked.
        let _ = reply.send(answer);
        Ok(())
    }

    async fn begin(&mut self, strike: Strike) -> Result<()> {
        self.record(&Cue::Begin(strike.clone()));
        let kind = strike.fault.kind;
        self.active.push(strike);
        if let Some(server) = killed_by(kind) {
            let (topic, _) = self.site.topics.all().swap_remove(0);
            self.crashes(server).begin(&topic).await?;
        }
        if kind == FaultKind::Rebalance && self.site.broker.backend.family() == Some(Kind::Kafka) {
            self.send_strangers()?;
        }
        self.enact().await
    }

    async fn end(&mut self, strike: Strike) -> Result<()> {
        self.active.retain(|other| other.number != strike.number);
        match killed_by(strike.fault.kind) {
            Some(server) => self.crashes(server).end(strike),
            None => self.record(&Cue::End(strike)),
        }
        self.enact().await
    }

    async fn enact(&mut self) -> Result<()> {
        self.links.suffer(&self.active);
        self.troupe.suffer(&self.active).await
    }

    /// Makes each Kafka group rebalance twice: a member joins, acknowledges nothing, and leaves.
    fn send_strangers(&mut self) -> Result<()> {
        let broker = stormbox::broker::open(&self.site.broker.url)?;
        for (topic, consumers) in self.site.topics.all() {
            for consumer in consumers {
                let (broker, topic) = (broker.clone(), topic.clone());
                self.strangers.spawn(async move {
                    // If another fault has the broker down, there is no group to disturb.
                    if let Ok(mut member) = broker.subscribe(&consumer, &topic).await {
                        let _ = timeout(STRANGER_STAY, member.receive(Limit { rows: 1, bytes: 1 }))
                            .await;
                        member.close().await;
                    }
                });
            }
        }
        Ok(())
    }

    fn crashes(&mut self, server: Server) -> &mut Crashes {
        match server {
            Server::Database => &mut self.database,
            Server::Broker => &mut self.broker,
        }
    }

    fn record_ends(&self, strikes: Vec<Strike>) {
        strikes.into_iter().for_each(|strike| self.record(&Cue::End(strike)));
    }

    fn record(&self, cue: &Cue) {
        cue.events().for_each(|what| self.history.record("", what));
    }
}
