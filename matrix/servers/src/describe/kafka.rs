//! Kafka, with every node both broker and controller.
//!
//! A client goes on to whichever address the broker advertises on the listener that it came in by. So each link has a
//! listener of its own on every node, which advertises that link's proxy.

use anyhow::Result;

use super::{Description, Node, Site};
use crate::Kind;
use crate::endpoint::USER;

const CLUSTER_ID: &str = "c3Rvcm1ib3gtY2x1c3Rlcg";

struct Listener {
    name: String,
    port: u16,
    advertised: u16,
}

pub(super) fn describe(size: usize, site: &mut Site) -> Result<Description> {
    let controllers = (0..size).map(|_| site.ports.reserve()).collect::<Result<Vec<_>>>()?;
    let mut cluster =
        Description { links: vec![Vec::new(); site.options.links], ..Description::default() };
    for id in 0..size {
        let port = site.ports.reserve()?;
        cluster.direct.push(port);
        let mut listeners = vec![Listener { name: "DIRECT".into(), port, advertised: port }];
        for (link, routes) in cluster.links.iter_mut().enumerate() {
            let (proxy, port) = (site.ports.reserve()?, site.ports.reserve()?);
            routes.push((proxy, port));
            listeners.push(Listener { name: format!("LINK{link}"), port, advertised: proxy });
        }
        let peer_port = site.ports.reserve()?;
        cluster.nodes.push(node(id, &controllers, peer_port, &listeners, site));
    }
    Ok(cluster)
}

fn node(
    id: usize,
    controllers: &[u16],
    peer_port: u16,
    listeners: &[Listener],
    site: &Site,
) -> Node {
    let mut node = site.node(Kind::Kafka, id);
    node.files
        .push(("server.properties", configuration(id, controllers, peer_port, listeners, site)));
    node.ports = listeners.iter().map(|listener| listener.port).collect();

    // Kafka's own tools run the same way: `java org.apache.kafka.tools.TopicCommand ...`.
    node.environment.extend([
        ("CLASSPATH", "${SERVER_HOME:-/opt/kafka}/libs/*".into()),
        (
            "JDK_JAVA_OPTIONS",
            "-XX:-UsePerfData -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.io.tmpdir=.".into(),
        ),
    ]);
    let mut flags = String::from("-Dorg.slf4j.simpleLogger.showDateTime=true");
    flags += " -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS";
    flags += if site.options.for_load {
        " -Xms1g -Xmx1g -XX:TieredStopAtLevel=4"
    } else {
        " -Xms128m -Xmx512m"
    };
    node.prepare =
        format!("java kafka.tools.StorageTool format -t {CLUSTER_ID} -c server.properties");

    if let (Some(password), Some(pems)) = (site.password, site.certificates) {
        let logins = format!(
            "KafkaServer {{
               org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}=\"{password}\";
               org.apache.kafka.common.security.scram.ScramLoginModule required;
             }};"
        );
        node.files.extend([
            ("jaas.conf", logins),
            ("keystore.pem", format!("{}{}", pems.server_key, pems.server)),
        ]);
        flags += " -Djava.security.auth.login.config=jaas.conf";
        for bits in [256, 512] {
            node.prepare +=
                &format!(" --add-scram 'SCRAM-SHA-{bits}=[name={USER},password={password}]'");
        }
    }
    node.run = format!("exec java {flags} kafka.Kafka server.properties");
    node
}

fn configuration(
    id: usize,
    controllers: &[u16],
    peer_port: u16,
    listeners: &[Listener],
    site: &Site,
) -> String {
    let (bind, protocol) = (site.bind, if site.options.secure { "SASL_SSL" } else { "PLAINTEXT" });
    let each = |entry: &dyn Fn(&Listener) -> String| {
        listeners.iter().map(entry).collect::<Vec<_>>().join(",")
    };
    let bound = each(&|Listener { name, port, .. }| format!("{name}://{bind}:{port}"));
    let advertised =
        each(&|Listener { name, advertised, .. }| format!("{name}://127.0.0.1:{advertised}"));
    let protocols = each(&|Listener { name, .. }| format!("{name}:{protocol}"));
    let voters = controllers.iter().enumerate().map(|(id, port)| format!("{id}@127.0.0.1:{port}"));
    let voters = voters.collect::<Vec<_>>().join(",");
    let (controller_port, replicas) = (controllers[id], controllers.len());
    let in_sync = replicas / 2 + 1;
    site.configuration(
        &format!(
            "process.roles = broker,controller
             node.id = {id}
             log.dirs = data
             controller.quorum.voters = {voters}
             controller.listener.names = CONTROLLER
             inter.broker.listener.name = PEER
             listeners = CONTROLLER://127.0.0.1:{controller_port},PEER://127.0.0.1:{peer_port},{bound}
             advertised.listeners = PEER://127.0.0.1:{peer_port},{advertised}
             listener.security.protocol.map = CONTROLLER:PLAINTEXT,PEER:PLAINTEXT,{protocols}
             num.network.threads = 2
             auto.create.topics.enable = false
             num.partitions = 4
             default.replication.factor = {replicas}
             min.insync.replicas = {in_sync}
             offsets.topic.num.partitions = 4
             offsets.topic.replication.factor = {replicas}
             transaction.state.log.num.partitions = 4
             transaction.state.log.replication.factor = {replicas}
             transaction.state.log.min.isr = {in_sync}
             group.initial.rebalance.delay.ms = 0
             group.min.session.timeout.ms = 1000
             log.cleaner.dedupe.buffer.size = 8388608
             # A killed node keeps its partitions, and cannot register again, until its session has expired.
             broker.heartbeat.interval.ms = 500
             broker.session.timeout.ms = 4000"
        ),
        "sasl.enabled.mechanisms = PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
         ssl.keystore.type = PEM
         ssl.keystore.location = keystore.pem",
        "",
    )
}
