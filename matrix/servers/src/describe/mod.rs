//! Each server, described once for both providers.
//!
//! A description becomes a shell script that writes the files, prepares the data on the first run, and turns into the
//! server. A provider only has to run that script with the server's programs on `PATH`. Where the programs came from
//! `ci/install-servers`, `SERVER_HOME` names their folder; without it, the layout is that of the official image.

mod kafka;
mod mysql;
mod postgres;
mod rabbitmq;

use std::fmt::Write;

use anyhow::Result;

use crate::certificates::Certificates;
use crate::ports::Ports;
use crate::{Kind, Options};

/// For programs unpacked from Debian's packages, which do not know where their libraries went.
const BUNDLED_LIBRARIES: (&str, &str) = ("LD_LIBRARY_PATH", "${SERVER_HOME:+$SERVER_HOME/lib}");

/// What a description is made from.
pub(crate) struct Site<'a> {
    pub options: &'a Options,
    /// The folder, as the server sees it, in which each node makes a folder of its own.
    pub root: &'a str,
    /// The address on which to listen for clients.
    pub bind: &'a str,
    pub password: Option<&'a str>,
    pub certificates: Option<&'a Certificates>,
    pub ports: &'a mut Ports,
}

#[derive(Default)]
pub(crate) struct Description {
    pub nodes: Vec<Node>,
    /// The ports for clients that use no link.
    pub direct: Vec<u16>,
    /// For each link, its proxy's ports, each with the server's port behind it.
    pub links: Vec<Vec<(u16, u16)>>,
    /// For a database, the shell command that runs the SQL in `$1` on the first node and prints the rows.
    pub sql_client: Option<String>,
}

/// One process of a server. Commands are shell, and run in the node's folder.
pub(crate) struct Node {
    /// Which installed folder or image has the programs.
    pub programs: Kind,
    pub folder: String,
    pub files: Vec<(&'static str, String)>,
    /// The shell expands variables in the values.
    pub environment: Vec<(&'static str, String)>,
    /// Runs before the first start only.
    pub prepare: String,
    /// Ends by `exec`ing the server.
    pub run: String,
    /// Removes what a killed server leaves on the machine outside its folder.
    pub sweep: &'static str,
    /// The ports on which clients reach this node.
    pub ports: Vec<u16>,
}

pub(crate) fn describe(kind: Kind, site: &mut Site) -> Result<Description> {
    match kind {
        Kind::Postgres | Kind::Postgres15 => postgres::describe(kind, site),
        Kind::PgBouncer => postgres::describe_pooled(site),
        Kind::MySql | Kind::MariaDb => mysql::describe(kind, site),
        Kind::Kafka => kafka::describe(1, site),
        Kind::Kafka3 => kafka::describe(3, site),
        Kind::RabbitMq => rabbitmq::describe(site),
    }
}

impl Site<'_> {
    /// A node with nothing to run yet. A secure one has `ca.pem`, `cert.pem` and `key.pem` in its folder.
    fn node(&self, programs: Kind, index: usize) -> Node {
        let files = self.certificates.map(|pems| {
            [
                ("ca.pem", pems.authority.clone()),
                ("cert.pem", pems.server.clone()),
                ("key.pem", pems.server_key.clone()),
            ]
        });
        Node {
            programs,
            folder: format!("{}/{programs}-{index}", self.root),
            files: files.into_iter().flatten().collect(),
            environment: vec![
                ("HOME", "$PWD".into()),
                ("TMPDIR", "$PWD".into()),
                ("LANG", "C.UTF-8".into()),
            ],
            prepare: String::new(),
            run: String::new(),
            sweep: "",
            ports: Vec::new(),
        }
    }

    /// A configuration file: `always`, then `secure` or `plain`, then the caller's own settings.
    fn configuration(&self, always: &str, secure: &str, plain: &str) -> String {
        let own = self
            .options
            .settings
            .iter()
            .map(|(name, value)| format!("{name} = {value}\n"))
            .collect::<String>();
        unindent(&format!("{always}\n{}\n{own}", if self.options.secure { secure } else { plain }))
    }

    /// A server whose clients stay on the connection that they made, so that all links can lead to one port.
    fn behind_one_port(
        &mut self,
        nodes: Vec<Node>,
        port: u16,
        sql_client: Option<String>,
    ) -> Result<Description> {
        let links = (0..self.options.links)
            .map(|_| Ok(vec![(self.ports.reserve()?, port)]))
            .collect::<Result<_>>()?;
        Ok(Description { nodes, direct: vec![port], links, sql_client })
    }
}

impl Node {
    pub fn start_script(&self) -> String {
        let environment = self
            .environment
            .iter()
            .map(|(name, value)| format!("export {name}=\"{value}\"\n"))
            .collect();
        let mut script =
            format!("exec 2>&1\nset -e\numask 077\nmkdir -p {0}\ncd {0}\n", quote(&self.folder));
        for (name, content) in self.files.iter().chain([&("environment", environment)]) {
            let _ = writeln!(script, "printf %s {} >{name}", quote(content));
        }
        let Node { prepare, run, .. } = self;
        script
            + &format!(
                ". ./environment\nif [ ! -e prepared ]; then\n{prepare}\n: >prepared\nfi\n{run}\n"
            )
    }

    /// The command line that runs `script` in the node's folder and environment, with `argument` as `$1`.
    pub fn shell_command(&self, script: &str, argument: &str) -> Vec<String> {
        let script = format!("set -e; cd {}; . ./environment\n{script}", quote(&self.folder));
        ["sh", "-c", &script, "sh", argument].map(String::from).into()
    }
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn unindent(text: &str) -> String {
    text.lines().map(|line| format!("{}\n", line.trim())).collect()
}
