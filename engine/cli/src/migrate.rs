//! `stormbox migrate`.

use serde_json::json;
use stormbox::sql::Migrated;

use crate::database::{Database, close, first_answer};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Migrate {
    #[command(flatten)]
    database: Database,
    /// Print the SQL for an empty database of that kind, without connecting
    #[arg(long)]
    print: bool,
}

impl Migrate {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let store = self.database.open()?;
        if self.print {
            let script = store.migration_script();
            return output.result(script.trim_end(), json!({ "sql": script }));
        }
        // Any answer will do. The migration itself may take as long as it needs.
        let _ = first_answer(&*store).await?;
        let Migrated { from, to } = store.migrate().await?;
        close(&*store).await;
        let text = match from {
            0 => format!("created the tables, at version {to}"),
            _ if from == to => format!("the tables are up to date, at version {to}"),
            _ => format!("migrated the tables from version {from} to {to}"),
        };
        output.result(text, json!({ "from": from, "to": to }))
    }
}
