//! The SQL stores. SQLite needs no server. With the feature `sql-servers` the same tests also run
//! on the servers in STORMBOX_POSTGRES_URL and STORMBOX_MYSQL_URL, each in a schema of its own.
//! Those named `own_server` start theirs from the programs that `ci/install-servers` installs.

/// One trial on `DB` for each of these functions.
macro_rules! trials {
    ($($name:ident),* $(,)?) => {
        vec![$(crate::site::trial::<DB>(
            &format!("{}::{}", module_path!().trim_start_matches("sql::"), stringify!($name)),
            async |site| $name(site).await,
        )),*]
    };
}

mod contention;
mod handlers;
#[cfg(feature = "sql-servers")]
mod idle_rows;
mod interruption;
mod large_payloads;
mod memory_broker;
mod migrations;
#[cfg(feature = "sql-servers")]
mod own_server;
mod plain_sql;
#[cfg(feature = "sql-servers")]
mod postgres;
mod site;
mod testing;
mod transactions;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use stormbox::sql::sqlx;
use stormbox_conformance::store::{self, Fixture};

use self::site::{Database, Site, trial};

fn trials<DB: Database>() -> Vec<Trial> {
    let suite = store::cases(DB::CAPABILITIES).into_iter().map(|case| {
        trial(&format!("suite::{}", case.name), async move |site: &Site<DB>| {
            (case.run)(Fixture { store: site.store.clone().into(), clock: site.clock.clone() })
                .await;
        })
    });
    suite
        .chain(contention::trials::<DB>())
        .chain(handlers::trials::<DB>())
        .chain(interruption::trials::<DB>())
        .chain(large_payloads::trials::<DB>())
        .chain(migrations::trials::<DB>())
        .chain(plain_sql::trials::<DB>())
        .chain(testing::trials::<DB>())
        .chain(transactions::trials::<DB>())
        .collect()
}

fn main() -> ExitCode {
    let all = [
        trials::<sqlx::Sqlite>(),
        #[cfg(feature = "sql-servers")]
        trials::<sqlx::Postgres>(),
        #[cfg(feature = "sql-servers")]
        postgres::trials(),
        #[cfg(feature = "sql-servers")]
        trials::<sqlx::MySql>(),
        #[cfg(feature = "sql-servers")]
        own_server::trials(),
        #[cfg(feature = "sql-servers")]
        idle_rows::trials(),
    ];
    libtest_mimic::run(&Arguments::from_args(), all.into_iter().flatten().collect()).exit_code()
}
