//! The faults that happen between a process and a server.

use std::time::Duration;

use anyhow::Result;
use stormbox_scenarios::{Direction, FaultKind, Process, Role, Server, Strike};
use stormbox_servers::Direction::{Both, ToClient, ToServer};
use stormbox_servers::Kind;
use strum::VariantArray;

use super::Site;
use crate::host::Route;

/// A link for each process, to each server whose links the plan breaks.
pub struct Links(Vec<Link>);

struct Link {
    process: Process,
    server: Server,
    is_rabbitmq: bool,
    route: Route,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct State {
    cut: bool,
    holds_requests: bool,
    holds_replies: bool,
    delay: Duration,
}

impl Links {
    pub(super) async fn open(site: &Site<'_>) -> Result<Self> {
        let mut links = Vec::new();
        for &server in Server::VARIANTS {
            let host = site.host(server);
            let is_rabbitmq = host.backend.family() == Some(Kind::RabbitMq);
            let processes = site.job.plan.processes.all().take(site.job.routes(server));
            for process in Vec::from_iter(processes) {
                let route = host.route().await?;
                links.push(Link { process, server, is_rabbitmq, route, state: State::default() });
            }
        }
        Ok(Self(links))
    }

    pub fn url(&self, process: Process, server: Server) -> Option<String> {
        let link = self.0.iter().find(|link| (link.process, link.server) == (process, server))?;
        Some(link.route.url())
    }

    /// Makes each link suffer from all the strikes that now last, and from no other.
    pub fn suffer(&mut self, active: &[Strike]) {
        for link in &mut self.0 {
            let state = link.state_under(active);
            if std::mem::replace(&mut link.state, state) == state {
                continue;
            }
            let proxy = link.route.proxy();
            proxy.heal();
            match (state.holds_requests, state.holds_replies) {
                (true, true) => proxy.stall(Both),
                (true, false) => proxy.stall(ToServer),
                (false, true) => proxy.stall(ToClient),
                (false, false) => {}
            }
            proxy.delay(state.delay);
            if state.cut {
                proxy.cut();
            }
        }
    }
}

impl Link {
    fn state_under(&self, active: &[Strike]) -> State {
        let is_broker = self.server == Server::Broker;
        let consumes = Role::CONSUMERS.contains(&self.process.role);
        let mut state = State::default();
        for Strike { fault, process, .. } in active {
            let hits = |way| {
                *process == Some(self.process) && fault.links().any(|it| it == (self.server, way))
            };
            let (requests, replies) = (hits(Direction::Requests), hits(Direction::Replies));
            match fault.kind {
                FaultKind::Partition => {
                    state.holds_requests |= requests;
                    state.holds_replies |= replies;
                }
                FaultKind::Delay if requests || replies => {
                    state.delay = state.delay.max(fault.by.unwrap_or_default());
                }
                FaultKind::DatabaseOutage => state.cut |= !is_broker,
                FaultKind::BrokerOutage => state.cut |= is_broker,
                FaultKind::BrokerBlock => state.holds_requests |= is_broker && !consumes,
                FaultKind::Rebalance => state.cut |= self.is_rabbitmq && consumes,
                _ => {}
            }
        }
        state
    }
}
