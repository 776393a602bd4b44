//! RabbitMQ.

use anyhow::Result;

use super::{Description, Site};
use crate::Kind;
use crate::endpoint::USER;

pub(super) fn describe(site: &mut Site) -> Result<Description> {
    let (port, distribution_port, epmd_port) =
        (site.ports.reserve()?, site.ports.reserve()?, site.ports.reserve()?);
    let mut node = site.node(Kind::RabbitMq, 0);
    let (bind, folder, password) = (site.bind, &node.folder, site.password.unwrap_or_default());
    let configuration = site.configuration(
        &format!(
            "default_user = {USER}
             default_pass = {password}
             distribution.listener.interface = 127.0.0.1
             log.console = true
             log.file = false"
        ),
        &format!(
            "listeners.tcp = none
             listeners.ssl.1 = {bind}:{port}
             ssl_options.cacertfile = {folder}/ca.pem
             ssl_options.certfile = {folder}/cert.pem
             ssl_options.keyfile = {folder}/key.pem
             ssl_options.verify = verify_none
             ssl_options.fail_if_no_peer_cert = false"
        ),
        &format!("listeners.tcp.1 = {bind}:{port}"),
    );
    node.files.extend([("rabbitmq.conf", configuration), ("plugins", "[].\n".into())]);
    node.environment.extend([
        // Ahead of conda's wrappers, which need bash and leave our folder.
        ("PATH", "${SERVER_HOME:+$SERVER_HOME/lib/rabbitmq/sbin:}$PATH".into()),
        ("RABBITMQ_NODENAME", "rabbit@localhost".into()),
        ("RABBITMQ_DIST_PORT", distribution_port.to_string()),
        ("RABBITMQ_CONFIG_FILE", "$PWD/rabbitmq.conf".into()),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", "$PWD/plugins".into()),
        ("RABBITMQ_MNESIA_BASE", "$PWD/data".into()),
        ("RABBITMQ_LOG_BASE", "$PWD/log".into()),
        // Idle schedulers would otherwise spin.
        ("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", "+sbwt none +sbwtdcpu none +sbwtdio none".into()),
        // Makes the start script turn into the server instead of staying as its parent.
        ("RUNNING_UNDER_SYSTEMD", "true".into()),
        ("ERL_EPMD_ADDRESS", "127.0.0.1".into()),
        ("ERL_EPMD_PORT", epmd_port.to_string()),
    ]);
    // Unless an epmd is there already, Erlang starts one as a daemon, which outlives the server.
    node.run = "epmd &\nexec rabbitmq-server".into();
    node.ports = vec![port];
    site.behind_one_port(vec![node], port, None)
}
