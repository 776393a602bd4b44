//! Needs all the servers that `ci/install-servers` knows. They run in containers where an engine answers, as under
//! `ci/with-docker`, and from local programs otherwise.

mod lifecycle;
mod process;
mod proxy;
mod support;
mod with_servers;
