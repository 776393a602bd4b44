//! Sorts an inbox's handlers by topic, and checks that they and what feeds them fit together.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Handler;
use crate::envelope::check_name;
use crate::routing::Routing;
use crate::store::Topic;
use crate::{Error, Settings};

/// One consumer's handlers for one topic.
pub(crate) struct Wired<C> {
    pub(super) handlers: Vec<Handler<C>>,
    /// The outbox feeds them, and not the broker.
    pub is_listener: bool,
}

pub(super) fn wire<C>(
    handlers: &[(Arc<str>, Handler<C>)],
    routing: &Routing,
    has_broker: bool,
    settings: &Settings,
) -> Result<BTreeMap<Topic, Wired<C>>, Error> {
    let mut topics = BTreeMap::new();
    for (consumer, handler) in handlers {
        add(&mut topics, consumer, handler, routing, has_broker)
            .map_err(|reason| Error::Handler { consumer: consumer.to_string(), reason })?;
    }
    for route in routing.routes() {
        for listener in &route.listeners {
            let wired = topics.get(&Topic::local(listener.clone(), route.topic.clone()));
            let takes = |it: &Handler<C>| it.kind.zip(route.kind).is_none_or(|(a, b)| a == b);
            if !wired.is_some_and(|wired| wired.handlers.iter().any(takes)) {
                let what = describe(&route.topic, route.kind);
                let reason =
                    format!("the outbox routes {what} to it, and it has no handler for that");
                return Err(Error::Handler { consumer: listener.to_string(), reason });
            }
        }
    }
    settings.check_handled(|name| topics.keys().any(|topic| *topic.name == *name))?;
    Ok(topics)
}

fn add<C>(
    topics: &mut BTreeMap<Topic, Wired<C>>,
    consumer: &Arc<str>,
    handler: &Handler<C>,
    routing: &Routing,
    has_broker: bool,
) -> Result<(), String> {
    let topic = handler.topic.as_ref().ok_or("a handler of bytes needs `on_topic`")?;
    check_name("consumer", consumer)
        .and(check_name("topic", topic))
        .map_err(|it| it.to_string())?;
    let what = describe(topic, handler.kind);

    let mut routes = routing.routes().iter();
    let is_listener = routes.any(|it| it.topic == *topic && it.listeners.contains(consumer));
    let is_routed_here = handler.kind.is_none()
        || routing.find(topic, handler.kind).is_some_and(|it| it.listeners.contains(consumer));
    if is_listener && !is_routed_here {
        return Err(format!(
            "it listens to this topic, and the outbox does not route {what} to it"
        ));
    }
    if !is_listener && !has_broker {
        return Err(format!(
            "nothing brings it {what}: give the inbox a broker, or make it from an outbox that \
             routes that to this listener"
        ));
    }

    let wired = topics
        .entry(Topic::local(consumer.clone(), topic.clone()))
        .or_insert(Wired { handlers: Vec::new(), is_listener });
    if wired.handlers.iter().any(|other| other.kind == handler.kind) {
        return Err(format!("it has two for {what}"));
    }
    wired.handlers.push(handler.clone());
    Ok(())
}

fn describe(topic: &str, kind: Option<&str>) -> String {
    kind.map_or_else(|| format!("{topic:?}"), |kind| format!("{kind:?} on {topic:?}"))
}
