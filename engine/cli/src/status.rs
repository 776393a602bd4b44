//! `stormbox status`.

use serde_json::json;
use stormbox::sql::AnyStore;
use stormbox::store::Counts;

use crate::database::Database;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    database: Database,
}

impl Status {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let report = async |store: &dyn AnyStore| {
            let Counts { pending, parked, dead, scheduled } = store.counts().await?;
            let among =
                if scheduled > 0 { format!(" ({scheduled} scheduled)") } else { String::new() };
            output.result(
                format_args!("pending  {pending}\nparked   {parked}{among}\ndead     {dead}"),
                json!({ "pending": pending, "parked": parked, "dead": dead, "scheduled": scheduled }),
            )
        };
        self.database.with_tables(report).await
    }
}
