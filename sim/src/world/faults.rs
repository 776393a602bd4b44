//! What each fault does to the simulated world.

use stormbox_scenarios::FaultKind::*;
use stormbox_scenarios::{Cue, Fault, FaultFamily, Process};

use super::{CONDUCTOR, World};

impl World {
    pub(super) fn enact(&self, cue: &Cue) {
        cue.events().for_each(|what| self.record(&CONDUCTOR, what));
        let (strike, sign) = match cue {
            Cue::Begin(strike) => (strike, 1),
            Cue::End(strike) => (strike, -1),
            Cue::Heal => return,
        };
        let fault = &strike.fault;
        match (fault.kind.family(), strike.process) {
            (FaultFamily::Server | FaultFamily::Topic, _) => self.hit_server(fault, sign),
            (_, Some(process)) => self.hit_process(fault, process, sign),
            _ => {}
        }
    }

    /// `sign` is 1 as the fault begins, and -1 as it ends.
    fn hit_process(&self, fault: &Fault, process: Process, sign: i32) {
        let mut machines = self.machines.lock();
        let machine = machines.get_mut(&process).expect("a fault hits a process of the plan");
        let (begins, by) = (sign > 0, fault.by.unwrap_or_default());
        match fault.kind {
            Crash | HandlerCrash | Stop => {
                machine.downs += sign;
                match fault.kind {
                    Stop if begins => machine.ask_to_stop(),
                    _ if begins => machine.kill(),
                    _ => {}
                }
            }
            Pause => machine.add_pauses(sign),
            Partition | Delay => {
                for (server, direction) in fault.links() {
                    self.network.change_link(machine.host, server, direction, |link| {
                        match fault.kind {
                            Partition => link.cuts += sign,
                            _ if begins => link.delay += by,
                            _ => link.delay -= by,
                        }
                    });
                }
            }
            ClockStep => machine.dial.lock().step += fault.step_micros() * i64::from(sign),
            ClockSkew => machine
                .dial
                .lock()
                .set_speed(self.now(), fault.speed.filter(|_| begins).unwrap_or(100)),
            // The process's own seams do the rest.
            _ => {}
        }
    }

    fn hit_server(&self, fault: &Fault, sign: i32) {
        let (begins, topic) = (sign > 0, fault.topic.as_deref().unwrap_or_default());
        let mut database = self.servers.database.lock();
        let mut broker = self.servers.broker_of(&self.plan, topic).lock();
        match fault.kind {
            DatabaseOutage | DatabaseCrash => database.add_outages(sign),
            DatabaseClockStep => database.step += fault.step_micros() * i64::from(sign),
            BrokerOutage | BrokerCrash => broker.add_outages(sign),
            BrokerBlock => broker.blocks += sign,
            Rebalance if begins => broker.rebalance(),
            MissingTopic => broker.topic_mut(topic).absences += sign,
            ChokeTopic => broker.topic_mut(topic).chokes += sign,
            _ => {}
        }
        match fault.kind {
            DatabaseCrash if begins => database.tables.lose_what_is_not_durable(),
            BrokerCrash if begins => broker.crashes += 1,
            _ => {}
        }
    }
}
