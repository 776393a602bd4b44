//! librdkafka's configuration: our defaults, then the user's settings, then what we insist on.

use rdkafka::ClientConfig;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaError;
use rdkafka::producer::BaseProducer;

use crate::broker::ConfigError;
use crate::broker::open::query_pairs;

/// Just under the broker's default limit on a batch.
const BATCH_BYTES: usize = 1_000_000;
const SESSION_MILLISECONDS: &str = "10000";

type Table = &'static [(&'static str, &'static str)];

const CLIENT_DEFAULTS: Table = &[
    ("client.id", "stormbox"),
    ("socket.nagle.disable", "true"),
    // These three bring a client back within seconds of an outage's end, even a silent one.
    ("reconnect.backoff.max.ms", "1000"),
    ("socket.connection.setup.timeout.ms", "5000"),
    ("socket.timeout.ms", "10000"),
    // Above any message that can be enqueued, so that the topic's own limit decides.
    ("message.max.bytes", "16777216"),
];

const PRODUCER_DEFAULTS: Table = &[
    ("linger.ms", "0"),
    // The relay bounds what is in flight. A limit here would let a stalled topic crowd out others.
    ("queue.buffering.max.messages", "0"),
];

const CONSUMER_DEFAULTS: Table = &[
    ("auto.commit.interval.ms", "1000"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "10"),
];

const ORDER: &str = "a key's messages could land out of order, or with a gap";
const OFFSETS: &str = "a consumer could skip or repeat messages";

/// Name, the one value allowed (if there is one), and what any other would break.
const FIXED: &[(&str, Option<&str>, &str)] = &[
    ("acks", Some("all"), "a confirmed message could be lost"),
    ("enable.idempotence", Some("true"), ORDER),
    ("enable.gapless.guarantee", Some("true"), ORDER),
    ("message.timeout.ms", Some("0"), ORDER),
    ("retries", Some("2147483647"), ORDER),
    ("queuing.strategy", None, ORDER),
    ("partitioner", Some("murmur2_random"), "a key could move to another partition"),
    ("delivery.report.only.error", Some("false"), "no message would ever be confirmed"),
    ("transactional.id", None, "Stormbox commits no Kafka transaction"),
    ("allow.auto.create.topics", Some("false"), "a mistyped topic would swallow its messages"),
    ("bootstrap.servers", None, "the servers come from the URL"),
    ("group.id", None, "the group is the consumer's name"),
    ("enable.auto.commit", Some("true"), OFFSETS),
    ("enable.auto.offset.store", Some("false"), OFFSETS),
    ("auto.offset.reset", Some("earliest"), OFFSETS),
    ("offset.store.method", None, OFFSETS),
    ("enable.partition.eof", Some("false"), "the end of a partition would look like an outage"),
];

/// librdkafka's other names for settings above. With both set, either might win.
const ALIASES: Table = &[
    ("request.required.acks", "acks"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("auto.commit.enable", "enable.auto.commit"),
];

/// The cluster's address and the user's settings, checked.
#[derive(Clone)]
pub(super) struct Settings {
    servers: String,
    user: Vec<(String, String)>,
}

impl Settings {
    pub fn new(url: &str, extra: Vec<(String, String)>) -> Result<Self, ConfigError> {
        let (servers, query) = split_url(url)?;
        let user = query_pairs(query)?.into_iter().chain(extra).map(admit);
        let settings = Self { servers: servers.into(), user: user.collect::<Result<_, _>>()? };

        // Only making a client finds settings that conflict. These have no server to connect to.
        let mut producer = settings.pipelining_producer(settings.batch_bytes());
        producer.remove("bootstrap.servers").create::<BaseProducer>().map_err(invalid)?;
        let mut consumer = settings.consumer("check");
        consumer.remove("bootstrap.servers").create::<BaseConsumer>().map_err(invalid)?;
        Ok(settings)
    }

    pub fn batch_bytes(&self) -> usize {
        self.get("batch.size").and_then(|bytes| bytes.parse().ok()).unwrap_or(BATCH_BYTES)
    }

    /// A producer that stops for good rather than let a record pass one that failed.
    pub fn pipelining_producer(&self, batch_bytes: usize) -> ClientConfig {
        let mut config = self.client(PRODUCER_DEFAULTS);
        if self.get("batch.size").is_none() || batch_bytes != self.batch_bytes() {
            config.set("batch.size", batch_bytes.to_string());
        }
        config
    }

    /// A producer that gives each record a batch, and so an answer, of its own.
    pub fn careful_producer(&self) -> ClientConfig {
        let mut config = self.client(PRODUCER_DEFAULTS);
        config.set("batch.num.messages", "1").set("enable.gapless.guarantee", "false");
        config
    }

    pub fn consumer(&self, group: &str) -> ClientConfig {
        let mut config = self.client(CONSUMER_DEFAULTS);
        let session = self.get("session.timeout.ms").unwrap_or(SESSION_MILLISECONDS);
        let mut default = |name, value| {
            config.set(name, self.get(name).unwrap_or(value));
        };
        // An instance that has stopped reading holds up every rebalance for this long.
        default("max.poll.interval.ms", session);
        // Under the newer protocol these two belong to the server.
        if self.get("group.protocol") != Some("consumer") {
            default("session.timeout.ms", session);
            default("heartbeat.interval.ms", "500");
        }
        config.set("group.id", group);
        config
    }

    fn client(&self, defaults: Table) -> ClientConfig {
        let user = self.user.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let fixed = FIXED.iter().filter_map(|&(name, value, _)| Some((name, value?)));
        let all = CLIENT_DEFAULTS.iter().chain(defaults).copied().chain(user).chain(fixed);
        all.chain([("bootstrap.servers", self.servers.as_str())])
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.user.iter().rfind(|(set, _)| set == name).map(|(_, value)| value.as_str())
    }
}

/// The list of servers, and the query.
fn split_url(url: &str) -> Result<(&str, &str), ConfigError> {
    let invalid = |why: &str| ConfigError::Url(why.into());
    let rest = url.strip_prefix("kafka://").ok_or(invalid("it must start with kafka://"))?;
    let (servers, query) = rest.split_once('?').unwrap_or((rest, ""));
    let servers = servers.trim_end_matches('/');
    if servers.contains('@') {
        return Err(invalid(
            "give the credentials as the settings sasl.username and sasl.password",
        ));
    }
    let is_address = |server: &str| {
        let parts = server.rsplit_once(':');
        parts.is_some_and(|(host, port)| {
            url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok()
        })
    };
    if !servers.split(',').all(is_address) {
        return Err(invalid("expected kafka://HOST:PORT[,HOST:PORT]"));
    }
    Ok((servers, query))
}

/// Refuses a setting that would break a promise, and gives any other its usual name.
fn admit((name, value): (String, String)) -> Result<(String, String), ConfigError> {
    let usual = |name| ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |pair| pair.1);
    // librdkafka also takes a topic's settings with this prefix.
    let bare = usual(name.strip_prefix("topic.").unwrap_or(&name));
    match FIXED.iter().find(|(fixed, ..)| *fixed == bare) {
        None => Ok((usual(&name).to_owned(), value)),
        Some((_, allowed, _)) if *allowed == Some(&value) => Ok((bare.to_owned(), value)),
        Some(&(_, _, why)) => Err(ConfigError::Refused { name: name.clone(), why }),
    }
}

fn invalid(error: KafkaError) -> ConfigError {
    ConfigError::Setting(match error {
        // Its own text would add the value, which under a mistyped name may be a password.
        KafkaError::ClientConfig(_, description, name, _) => format!("{name}: {description}"),
        other => other.to_string(),
    })
}
