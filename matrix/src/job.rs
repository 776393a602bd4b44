//! Fits a scenario to a cell, or says why that cell cannot run it.

use std::sync::Arc;
use std::time::Duration;

use stormbox_scenarios::{BrokerKind, Fault, FaultKind, Plan, Scenario, Server};
use stormbox_servers::Kind;
use strum::VariantArray;

use crate::cell::Cell;
use stormbox_matrix::backend::Backend;

/// A plan that one cell can run.
pub struct Job {
    pub name: String,
    pub cell: Cell,
    pub plan: Arc<Plan>,
    /// The plan's first faults are the scenario's own, and must fire.
    pub scripted_faults: usize,
}

impl Job {
    pub fn new(name: &str, scenario: &Scenario, cell: &Cell, seed: u64) -> Result<Self, String> {
        let is_kafka = cell.broker.family() == Some(Kind::Kafka);
        let broker = if is_kafka { BrokerKind::Kafka } else { BrokerKind::RabbitMq };
        if scenario.broker.is_some_and(|named| named != broker) {
            return Err("it is written for the other broker".into());
        }
        for fault in &scenario.faults {
            if let Some(reason) = obstacle(fault, cell) {
                return Err(format!("{}: {reason}", fault.kind));
            }
        }

        let mut open = Scenario { broker: Some(broker), ..scenario.clone() };
        let draw = &mut open.draw;
        if draw.kinds.is_empty() {
            draw.kinds = FaultKind::VARIANTS.into();
        }
        draw.kinds.retain(|&kind| obstacle(&Fault::new(kind), cell).is_none());
        if draw.kinds.is_empty() {
            draw.faults = 0;
        }
        let mut drawn = Scenario::clone(&open.plan(seed));
        // The details that a fault drew may still rule it out.
        drawn.faults.retain(|fault| obstacle(fault, cell).is_none());
        if cell.database == Backend::Sqlite {
            // With one writer, these waits would not overlap but add up, to more than the run lasts.
            for transfer in &mut drawn.transfers[scenario.transfers.len()..] {
                transfer.open_for = Duration::ZERO;
                transfer.cancel.iter_mut().for_each(|cancel| cancel.open_for = Duration::ZERO);
            }
        }
        Ok(Self {
            name: name.into(),
            cell: cell.clone(),
            plan: Arc::new(drawn.plan(seed)),
            scripted_faults: scenario.faults.len(),
        })
    }

    /// Whether it needs this server to itself: it kills it, or it is a file with one writer.
    pub fn needs_own(&self, server: Server) -> bool {
        *self.cell.backend(server) == Backend::Sqlite
            || self.plan.faults.iter().any(|fault| killed_by(fault.kind) == Some(server))
    }

    /// How many routes to this server it needs: one for each process, or none.
    pub fn routes(&self, server: Server) -> usize {
        let breaks = |fault| breaks_link(fault, server, &self.cell);
        if self.plan.faults.iter().any(breaks) { self.plan.processes.all().count() } else { 0 }
    }
}

/// The server that such a fault kills.
pub fn killed_by(kind: FaultKind) -> Option<Server> {
    match kind {
        FaultKind::DatabaseCrash => Some(Server::Database),
        FaultKind::BrokerCrash => Some(Server::Broker),
        _ => None,
    }
}

fn breaks_link(fault: &Fault, server: Server, cell: &Cell) -> bool {
    use FaultKind::*;
    match fault.kind {
        // On SQLite, "both links" are the one to the broker.
        Partition | Delay => match fault.peer {
            Some(peer) => peer == server,
            None => *cell.backend(server) != Backend::Sqlite,
        },
        DatabaseOutage => server == Server::Database,
        BrokerOutage | BrokerBlock => server == Server::Broker,
        Rebalance => cell.backend(server).family() == Some(Kind::RabbitMq),
        _ => false,
    }
}

/// Why `fault` cannot be enacted in `cell`, if that is so.
fn obstacle(fault: &Fault, cell: &Cell) -> Option<&'static str> {
    use FaultKind::*;
    let is_sqlite = cell.database == Backend::Sqlite;
    let killed = killed_by(fault.kind).map(|server| cell.backend(server));
    match (fault.kind, killed) {
        (ClockStep | ClockSkew | DatabaseClockStep, _) => {
            Some("real processes and servers share the machine's clock")
        }
        (BrokerOutage, _) if fault.topic.is_some() => Some("a cell has only one broker"),
        (ChokeTopic, _) => Some("only a model can choke part of one topic"),
        (HandlerHang, _) if is_sqlite => Some("a hung handler holds SQLite's one write lock"),
        (Pause, _) if is_sqlite && fault.forever => {
            Some("a process that never wakes may hold SQLite's one write lock")
        }
        (_, Some(Backend::Sqlite)) => Backend::Sqlite.refuses_proxy(),
        (_, Some(Backend::Given(..))) => Some("a given server is never killed"),
        _ => (Server::VARIANTS.iter().filter(|&&server| breaks_link(fault, server, cell)))
            .find_map(|&server| cell.backend(server).refuses_proxy()),
    }
}

#[cfg(test)]
mod tests {
    use stormbox_scenarios::catalog;

    use super::*;

    fn cell(database: &str, broker: &str) -> Cell {
        Cell {
            database: Backend::parse(Server::Database, database).unwrap(),
            broker: Backend::parse(Server::Broker, broker).unwrap(),
        }
    }

    #[test]
    fn a_drawn_plan_kills_only_started_servers_and_moves_no_clock() {
        let scenario = catalog::find("bank-transfer").unwrap();
        let kinds = |cell: Cell| -> Vec<FaultKind> {
            let jobs = (0..200).map(|seed| Job::new("", &scenario, &cell, seed).unwrap());
            jobs.flat_map(|job| job.plan.faults.clone()).map(|fault| fault.kind).collect()
        };
        let started = kinds(cell("postgres", "kafka"));
        assert!(started.contains(&FaultKind::DatabaseCrash));
        assert!(started.contains(&FaultKind::BrokerCrash));
        assert!(!started.contains(&FaultKind::ClockSkew));

        let given = kinds(cell("postgres://127.0.0.1/bank", "amqp://127.0.0.1"));
        assert!(given.contains(&FaultKind::DatabaseOutage));
        assert!(given.iter().all(|&kind| killed_by(kind).is_none()));
    }

    #[test]
    fn a_partition_on_sqlite_breaks_the_link_to_the_broker() {
        let partition = |peer: &str| {
            let text = format!(
                "about = ''\nduration = '2s'\ntransfers = [{{}}]\n\
                 faults = [{{ kind = 'partition', target = 'relay-0'{peer} }}]"
            );
            Job::new("", &Scenario::parse("", &text).unwrap(), &cell("sqlite", "kafka"), 1)
        };
        let job = partition("").unwrap();
        assert_eq!((job.routes(Server::Database), job.routes(Server::Broker)), (0, 4));
        let reason = partition(", peer = 'database'").err().unwrap();
        assert_eq!(reason, "partition: SQLite has no server and no link");
    }
}
