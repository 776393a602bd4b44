//! How Debezium is configured.
//!
//! Every tuning uses the outbox event router and `StringConverter`, which puts the same key and
//! payload on the wire as Stormbox does. It sends the header `id`, and none for the kind.

pub(super) type Properties = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    /// Only what it needs to run, on the JVM flags of Kafka's own start script.
    Default,
    Drain,
    Latency,
}

pub(super) const WORKER: Properties = &[
    ("key.converter", "org.apache.kafka.connect.storage.StringConverter"),
    ("value.converter", "org.apache.kafka.connect.storage.StringConverter"),
    ("offset.storage.file.filename", "offsets"),
    ("listeners", "http://127.0.0.1:0"),
    ("plugin.discovery", "service_load"),
];

pub(super) const CONNECTOR: Properties = &[
    ("name", "outbox"),
    ("snapshot.mode", "no_data"),
    ("transforms", "outbox"),
    ("transforms.outbox.type", "io.debezium.transforms.outbox.EventRouter"),
    ("transforms.outbox.route.by.field", "topic"),
    ("transforms.outbox.route.topic.replacement", "${routedByValue}"),
    ("transforms.outbox.table.field.event.key", "message_key"),
];

pub(super) const POSTGRES: Properties = &[
    ("connector.class", "io.debezium.connector.postgresql.PostgresConnector"),
    ("plugin.name", "pgoutput"),
    ("publication.name", "outbox"),
    ("publication.autocreate.mode", "disabled"),
];

pub(super) const MYSQL: Properties = &[
    ("connector.class", "io.debezium.connector.mysql.MySqlConnector"),
    ("include.schema.changes", "false"),
    ("snapshot.locking.mode", "none"),
    ("schema.history.internal", "io.debezium.storage.file.history.FileSchemaHistory"),
    ("schema.history.internal.file.filename", "history"),
    ("schema.history.internal.store.only.captured.databases.ddl", "true"),
];

impl Tuning {
    pub(super) fn java_flags(self) -> &'static str {
        match self {
            Self::Default => {
                "-Xms256M -Xmx2G -XX:+UseG1GC -XX:MaxGCPauseMillis=20 \
                 -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent"
            }
            Self::Drain | Self::Latency => {
                "-Xms2G -Xmx2G -Xmn1500M -XX:+UseParallelGC -XX:+UseCompactObjectHeaders \
                 -XX:+UseTransparentHugePages"
            }
        }
    }

    pub(super) fn worker(self) -> Properties {
        match self {
            Self::Default => &[],
            Self::Drain => &[
                ("metrics.num.samples", "1"),
                ("producer.batch.size", "131072"),
                ("producer.linger.ms", "5"),
                ("producer.max.in.flight.requests.per.connection", "5"),
                ("producer.max.request.size", "8388608"),
                ("producer.send.buffer.bytes", "-1"),
                // Connect turns it off, and several requests in flight could then pass each other.
                ("producer.enable.idempotence", "true"),
            ],
            Self::Latency => &[
                ("producer.linger.ms", "0"),
                ("producer.max.in.flight.requests.per.connection", "5"),
                ("producer.enable.idempotence", "true"),
            ],
        }
    }

    pub(super) fn connector(self) -> Properties {
        match self {
            Self::Default => &[],
            Self::Drain => &[
                ("max.batch.size", "2048"),
                ("max.queue.size", "8192"),
                ("poll.interval.ms", "5"),
                ("extended.headers.enabled", "false"),
                ("statistics.metrics.enabled", "false"),
                ("offset.activity.monitor.interval.ms", "0"),
            ],
            Self::Latency => &[
                ("poll.interval.ms", "1"),
                ("extended.headers.enabled", "false"),
                ("statistics.metrics.enabled", "false"),
            ],
        }
    }
}
