//! Where an outbox sends each message: to the broker, to listeners in this database, or to both.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::envelope::check_name;
use crate::{Envelope, Error};

/// One place where a message goes. See [`Outbox::with_route`](crate::Outbox::with_route).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum To<'a> {
    /// The broker, through a relay.
    Broker,
    /// The handler of this consumer in [`Outbox::inbox`](crate::Outbox::inbox).
    Listener(&'a str),
}

#[derive(Clone)]
pub(crate) struct Route {
    pub topic: Arc<str>,
    /// `None` for the kinds that have no route of their own.
    pub kind: Option<&'static str>,
    to_broker: bool,
    pub listeners: BTreeSet<Arc<str>>,
}

/// A message with no route goes to the broker.
#[derive(Clone, Default)]
pub(crate) struct Routing(Vec<Route>);

impl Routing {
    pub fn add(&mut self, topic: &str, kind: Option<&'static str>, to: &[To]) -> Result<(), Error> {
        let invalid = |reason: String| Error::Route { topic: topic.to_owned(), reason };
        check_name("topic", topic).map_err(|error| invalid(error.to_string()))?;
        if self.0.iter().any(|route| *route.topic == *topic && route.kind == kind) {
            let what = kind.map_or("it".into(), |kind| format!("the kind {kind:?}"));
            return Err(invalid(format!("{what} has a route already")));
        }
        if to.is_empty() {
            return Err(invalid("it leads nowhere, so its messages would be lost".into()));
        }
        let mut listeners = BTreeSet::new();
        for place in to {
            if let To::Listener(name) = *place {
                check_name("listener", name).map_err(|error| invalid(error.to_string()))?;
                if !listeners.insert(name.into()) {
                    return Err(invalid(format!("it names the listener {name:?} twice")));
                }
            }
        }
        let to_broker = to.contains(&To::Broker);
        self.0.push(Route { topic: topic.into(), kind, to_broker, listeners });
        Ok(())
    }

    pub fn find(&self, topic: &str, kind: Option<&str>) -> Option<&Route> {
        let of_kind = |kind| self.0.iter().find(|it| *it.topic == *topic && it.kind == kind);
        of_kind(kind).or_else(|| of_kind(None))
    }

    pub fn goes_to_broker(&self, message: &Envelope) -> bool {
        self.find(&message.topic, message.kind.as_deref()).is_none_or(|route| route.to_broker)
    }

    pub fn listeners(&self, message: &Envelope) -> impl Iterator<Item = &Arc<str>> {
        self.find(&message.topic, message.kind.as_deref())
            .into_iter()
            .flat_map(|route| &route.listeners)
    }

    pub fn routes(&self) -> &[Route] {
        &self.0
    }
}
