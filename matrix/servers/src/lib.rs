//! Real databases and brokers for tests: start them, kill them, restart them, and break the links to them.
//!
//! Each server is described once, and runs in a container or from the programs that `ci/install-servers` installs.
//! It listens on loopback only, and nothing of it outlives this process, however this process ends.
//!
//! ```no_run
//! use stormbox_servers::{Kind, Options, Server};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let postgres = Server::start(Kind::Postgres, &Options::default()).await?;
//! println!("give the relay {}", postgres.link(0).url());
//! postgres.link(0).cut(); // Only that relay loses the database.
//! postgres.link(0).heal();
//! postgres.kill().await?;
//! postgres.restart().await?;
//! assert_eq!(postgres.sql("SELECT 1").await?, "1");
//! # Ok(())
//! # }
//! ```
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STORMBOX_SERVERS` | The folder that holds the local programs. |
//! | `STORMBOX_<KIND>_IMAGE` | The image of a server, such as `STORMBOX_POSTGRES15_IMAGE=postgres:15`. |
#![warn(missing_docs)]

mod certificates;
mod describe;
mod endpoint;
mod janitor;
mod options;
mod ports;
mod probe;
mod process;
mod provider;
mod proxy;
mod server;

pub use endpoint::Endpoint;
pub use options::{Kind, Options};
pub use process::{Process, children_of};
pub use provider::{Provider, installation};
pub use proxy::{Direction, Proxy};
pub use server::{Link, Server};
