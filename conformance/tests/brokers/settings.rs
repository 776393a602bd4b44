//! URLs and settings. Nothing here reaches a server.

use stormbox::broker::{ConfigError, open};

const KAFKA: &str = "kafka://127.0.0.1:1";
const RABBITMQ: &str = "amqp://app:hunter2@127.0.0.1:1/%2f";

fn error_of(url: &str) -> ConfigError {
    open(url).err().unwrap_or_else(|| panic!("{url} was accepted"))
}

#[test]
fn setting_that_would_break_a_promise_is_refused_by_name() {
    for (url, name, value) in [
        (KAFKA, "acks", "1"),
        (KAFKA, "request.required.acks", "0"),
        (KAFKA, "topic.request.required.acks", "1"),
        (KAFKA, "enable.idempotence", "false"),
        (KAFKA, "delivery.timeout.ms", "1000"),
        (KAFKA, "partitioner", "random"),
        (KAFKA, "allow.auto.create.topics", "true"),
        (KAFKA, "auto.offset.reset", "latest"),
        (KAFKA, "enable.auto.offset.store", "true"),
        (KAFKA, "group.id", "mine"),
        (RABBITMQ, "heartbeat", "0"),
        (RABBITMQ, "prefetch", "0"),
        (RABBITMQ, "frame_max", "8192"),
    ] {
        let error = error_of(&format!("{url}?{name}={value}"));
        let is_named = matches!(&error, ConfigError::Refused { name: named, .. } if named == name);
        assert!(is_named, "{name}: {error}");
    }
}

#[test]
fn harmless_settings_are_accepted() {
    for url in [
        format!("{KAFKA}?acks=all&linger.ms=3&compression.type=lz4&session.timeout.ms=45000"),
        format!("{KAFKA}?group.protocol=consumer"),
        format!("{RABBITMQ}?heartbeat=30&prefetch=10&single_active_consumer=true"),
    ] {
        assert_eq!(open(&url).err(), None, "{url}");
    }
}

#[test]
fn mistake_is_named_without_the_password() {
    for (url, cause) in [
        (&*format!("{KAFKA}?sasl.pasword=hunter2"), "sasl.pasword"),
        (&format!("{KAFKA}?linger.ms=soon"), "linger.ms"),
        (&format!("{KAFKA}?max.in.flight=6"), "max.in.flight"),
        (&format!("{KAFKA}?sasl.password=a&hunter2"), "%26"),
        ("kafka://app:hunter2@127.0.0.1:1", "sasl.password"),
        ("kafka://127.0.0.1", "HOST:PORT"),
        (&format!("{RABBITMQ}?prefetch=many"), "prefetch"),
        (&format!("{RABBITMQ}?password=hunter2"), "password is unknown"),
        (&format!("{RABBITMQ}?cacertfile=ca.pem"), "amqps://"),
        ("amqp://app:hunter2/x@127.0.0.1:1", "percent-encoded"),
        ("nats://app:hunter2@127.0.0.1:1", "kafka://"),
    ] {
        let error = error_of(url).to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
    }
}
