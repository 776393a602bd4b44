//! MySQL and MariaDB.

use anyhow::Result;

use super::{BUNDLED_LIBRARIES, Description, Site, unindent};
use crate::Kind;
use crate::endpoint::USER;

pub(super) fn describe(kind: Kind, site: &mut Site) -> Result<Description> {
    let port = site.ports.reserve()?;
    let mut node = site.node(kind, 0);
    let (bind, folder) = (site.bind, &node.folder);
    let own = match kind {
        Kind::MariaDb => "binlog_format = ROW",
        _ => "mysqlx = OFF\n auto_generate_certs = OFF",
    };
    let configuration = site.configuration(
        &format!(
            "[mysqld]
             bind_address = {bind}
             port = {port}
             datadir = '{folder}/data'
             socket = '{folder}/socket'
             pid_file = '{folder}/pid'
             secure_file_priv = '{folder}'
             skip_name_resolve = ON
             max_connections = 400
             # Readiness checks and cut links both look like failed connections, which would get the host blocked.
             max_connect_errors = 4294967295
             character_set_server = utf8mb4
             server_id = 1
             log_bin = binlog
             sync_binlog = 1
             binlog_row_metadata = FULL
             {own}"
        ),
        &format!(
            "require_secure_transport = ON
             ssl_ca = '{folder}/ca.pem'
             ssl_cert = '{folder}/cert.pem'
             ssl_key = '{folder}/key.pem'"
        ),
        "",
    );
    let password = site.password.unwrap_or_default();
    let setup = unindent(&format!(
        "SET sql_log_bin = 0;
         CREATE DATABASE IF NOT EXISTS {USER};
         CREATE USER IF NOT EXISTS {USER} IDENTIFIED BY '{password}';
         GRANT ALL ON *.* TO {USER} WITH GRANT OPTION;"
    ));
    let verify = match (site.options.secure, kind) {
        (false, _) => "",
        (true, Kind::MariaDb) => "ssl-ca = ca.pem\n ssl-verify-server-cert",
        (true, _) => "ssl-ca = ca.pem\n ssl-mode = VERIFY_IDENTITY",
    };
    let client = unindent(&format!(
        "[client]\n host = 127.0.0.1\n port = {port}\n user = {USER}\n password = '{password}'\n {verify}"
    ));
    node.files.extend([
        ("server.cnf", configuration),
        ("setup.sql", setup),
        ("client.cnf", client),
    ]);

    let (defaults, init) =
        (r#"--defaults-file="$PWD/server.cnf""#, r#"--init-file="$PWD/setup.sql""#);
    let client_program = if kind == Kind::MariaDb {
        let base = r#"--basedir="${SERVER_HOME:-}/usr""#;
        node.environment.push((BUNDLED_LIBRARIES.0, BUNDLED_LIBRARIES.1.into()));
        node.prepare = format!(
            r#""${{SERVER_HOME:-}}/usr/bin/mariadb-install-db" {defaults} {base} --force --skip-test-db --skip-log-bin"#
        );
        node.run = format!("exec mariadbd {defaults} {base} {init}");
        "mariadb"
    } else {
        node.prepare = format!("mysqld {defaults} --initialize-insecure");
        node.run = format!("exec mysqld {defaults} {init}");
        "mysql"
    };
    node.ports = vec![port];
    let sql_client = format!(
        r#"{client_program} --defaults-file=client.cnf --batch --skip-column-names -e "$1" {USER}"#
    );
    site.behind_one_port(vec![node], port, Some(sql_client))
}
