//! TLS and passwords.

use stormbox::FailureKind;
use stormbox::broker::open;
use stormbox_conformance::broker::support::{expected, numbers};
use stormbox_servers::{Endpoint, Kind, Options, Server};

use crate::setup::{fixture, on_each_broker};

on_each_broker!(tls_and_a_password_are_used_and_checked);

async fn tls_and_a_password_are_used_and_checked(kind: Kind) {
    let options = Options { secure: true, links: 0, ..Options::default() };
    let server = Server::start(kind, &options).await.expect("a server");
    let mechanisms: &[_] = match kind {
        Kind::Kafka => &["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"],
        _ => &["PLAIN"],
    };
    let mut topic = String::new();
    for mechanism in mechanisms {
        let fixture = fixture(&server, &server.url().replace("SCRAM-SHA-256", mechanism)).await;
        topic.clone_from(&fixture.topics[0]);
        fixture.deliver(&topic, &[fixture.run(&topic, "a", 0..3)]).await;
        assert_eq!(numbers(&fixture.read(&topic, 3).await), expected([("a", 0..3)]));
    }

    let mistyped = Endpoint { password: Some("mistyped".into()), ..server.endpoint().clone() };
    let ca_file = server.endpoint().ca_file.as_ref().expect("an authority").display();
    let untrusting = (server.url())
        .replace(&format!("&ssl.ca.location={ca_file}"), "")
        .replace(&format!("?cacertfile={ca_file}"), "");
    let password = server.endpoint().password.as_deref().expect("a password");
    for (url, cause) in [(mistyped.url(), "authentication"), (untrusting, "certificate")] {
        let broker = open(&url).expect("a valid URL");
        let (probe, subscribe) = tokio::join!(broker.probe(&topic), broker.subscribe("c", &topic));
        for failure in [probe.err(), subscribe.err()] {
            let failure = failure.expect("it got in");
            assert_eq!(failure.kind, FailureKind::Unavailable);
            assert!(failure.reason.to_lowercase().contains(cause), "{failure}");
            assert!(!failure.reason.contains("mistyped") && !failure.reason.contains(password));
        }
    }
}
