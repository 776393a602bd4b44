//! The SQL stores. SQLite needs no server. With the feature `sql-servers` the same tests also run
//! on the servers in STORMBOX_POSTGRES_URL and STORMBOX_MYSQL_URL, each in a schema of its own.

mod site;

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
    suite.collect()
}

fn main() -> ExitCode {
    #[allow(unused_mut)]
    let mut all = trials::<sqlx::Sqlite>();
    #[cfg(feature = "sql-servers")]
    {
        all.extend(trials::<sqlx::Postgres>());
        all.extend(trials::<sqlx::MySql>());
    }
    libtest_mimic::run(&Arguments::from_args(), all).exit_code()
}
