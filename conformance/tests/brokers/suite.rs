//! The conformance suite.

use futures_util::{StreamExt, stream};
use stormbox_conformance::Case;
use stormbox_conformance::broker::{Fixture, cases};
use stormbox_servers::Kind;

use crate::setup::{on_each_broker, shared_fixture};

const CASES_AT_ONCE: usize = 3;

on_each_broker!(every_case_holds);

async fn every_case_holds(kind: Kind) {
    let run = async |case: Case<Fixture>| {
        let (_, fixture) = shared_fixture(kind).await;
        let panic = tokio::spawn((case.run)(fixture)).await.err();
        panic.map(|panic| format!("{}: {panic}", case.name))
    };
    let results = stream::iter(cases()).map(run).buffer_unordered(CASES_AT_ONCE);
    let failures: Vec<_> = results.filter_map(std::future::ready).collect().await;
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
