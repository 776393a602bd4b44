//! PostgreSQL, alone or behind PgBouncer.

use anyhow::Result;

use super::{BUNDLED_LIBRARIES, Description, Node, Site, unindent};
use crate::Kind;
use crate::endpoint::USER;

const CONNECTIONS_MAX: u32 = 400;

pub(super) fn describe(kind: Kind, site: &mut Site) -> Result<Description> {
    let port = site.ports.reserve()?;
    site.behind_one_port(vec![postgres(kind, port, site)], port, Some(psql(port)))
}

pub(super) fn describe_pooled(site: &mut Site) -> Result<Description> {
    let (postgres_port, port) = (site.ports.reserve()?, site.ports.reserve()?);
    let nodes =
        vec![postgres(Kind::Postgres, postgres_port, site), pgbouncer(port, postgres_port, site)];
    site.behind_one_port(nodes, port, Some(psql(port)))
}

fn psql(port: u16) -> String {
    format!(
        r#"psql --no-psqlrc --no-password -qAt -F "$(printf '\t')" -h 127.0.0.1 -p {port} -U {USER} -c "$1""#
    )
}

fn postgres(kind: Kind, port: u16, site: &Site) -> Node {
    let mut node = site.node(kind, 0);
    let (bind, folder) = (site.bind, &node.folder);
    let configuration = site.configuration(
        &format!(
            "listen_addresses = '{bind}'
             port = {port}
             unix_socket_directories = ''
             hba_file = '{folder}/hba.conf'
             max_connections = {CONNECTIONS_MAX}
             fsync = on
             wal_level = logical
             max_wal_senders = 32
             max_replication_slots = 32
             # Kept in the data folder, since a killed server would leave it behind in /dev/shm.
             dynamic_shared_memory_type = mmap"
        ),
        &format!(
            "ssl = on\n ssl_cert_file = '{folder}/cert.pem'\n ssl_key_file = '{folder}/key.pem'"
        ),
        "",
    );
    let (connection, method) =
        if site.options.secure { ("hostssl", "scram-sha-256") } else { ("host", "trust") };
    let access =
        format!("{connection} all all all {method}\n{connection} replication all all {method}\n");
    node.files.extend([("postgresql.conf", configuration), ("hba.conf", access)]);

    let mut setup = format!("CREATE DATABASE {USER}\n");
    if let Some(password) = site.password {
        setup += &format!("ALTER ROLE {USER} PASSWORD '{password}'\n");
        node.environment.push(("PGPASSWORD", password.into()));
        node.environment
            .extend([("PGSSLMODE", "verify-full".into()), ("PGSSLROOTCERT", "ca.pem".into())]);
    }
    node.files.push(("setup.sql", setup));
    node.prepare = format!(
        "initdb -D data -U {USER} -A trust -E UTF8 --locale=C --no-sync --no-instructions
         postgres --single -D data -c exit_on_error=on postgres <setup.sql"
    );
    node.run = r#"exec postgres -D data -c config_file="$PWD/postgresql.conf""#.into();
    // The lock file's seventh line names a System V memory segment.
    node.sweep = r#"ipcrm -m "$(awk 'NR == 7 { print $2 }' data/postmaster.pid)""#;
    node.ports = vec![port];
    node
}

fn pgbouncer(port: u16, postgres_port: u16, site: &Site) -> Node {
    let mut node = site.node(Kind::PgBouncer, 1);
    let security = if site.options.secure {
        "auth_type = scram-sha-256
         client_tls_sslmode = require
         client_tls_cert_file = cert.pem
         client_tls_key_file = key.pem
         server_tls_sslmode = verify-ca
         server_tls_ca_file = ca.pem"
    } else {
        "auth_type = trust"
    };
    let bind = site.bind;
    let configuration = unindent(&format!(
        "[databases]
         * = host=127.0.0.1 port={postgres_port}
         [pgbouncer]
         listen_addr = {bind}
         listen_port = {port}
         unix_socket_dir =
         pool_mode = session
         max_client_conn = {CONNECTIONS_MAX}
         default_pool_size = {CONNECTIONS_MAX}
         server_login_retry = 1
         ; sqlx sends this when it connects.
         ignore_startup_parameters = extra_float_digits
         auth_file = users.txt
         {security}"
    ));
    let users = format!("\"{USER}\" \"{}\"\n", site.password.unwrap_or_default());
    node.files.extend([("pgbouncer.ini", configuration), ("users.txt", users)]);
    node.environment.push((BUNDLED_LIBRARIES.0, BUNDLED_LIBRARIES.1.into()));
    node.run = "exec pgbouncer pgbouncer.ini".into();
    node.ports = vec![port];
    node
}
