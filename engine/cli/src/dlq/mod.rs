//! `stormbox dlq`.

mod view;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};

use anyhow::{Result, bail, ensure};
use serde_json::json;
use stormbox::store::{DeadLetter, DeadLetters, Selection, Verdict};
use uuid::Uuid;

use self::view::{Details, Summary};
use crate::BadInput;
use crate::database::Database;
use crate::output::Output;

/// Small, since each dead letter comes with its payload.
const PAGE: usize = 32;

#[derive(clap::Args)]
pub struct Dlq {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the dead letters, oldest first
    List,
    /// Show one, with its headers and payload
    Show {
        /// The message's id
        id: Uuid,
    },
    /// Have a relay try them again
    Replay(Choice),
    /// Have a relay delete them undelivered, which lets their keys go on
    Discard(Choice),
}

#[derive(clap::Args)]
struct Choice {
    /// The messages' ids
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
    ids: Vec<Uuid>,
    /// Every dead letter
    #[arg(long)]
    all: bool,
    /// Do not ask before discarding, or before acting on all
    #[arg(long)]
    yes: bool,
}

impl Dlq {
    pub async fn run(self, output: Output) -> Result<()> {
        self.database.with_tables(async |store| self.action.run(store, output).await).await
    }
}

impl Action {
    async fn run(self, store: &dyn DeadLetters, output: Output) -> Result<()> {
        match self {
            Action::List => {
                let all = read(store, &Selection::All, Summary::from).await?;
                output.result(view::table(&all), json!({ "dead_letters": all }))
            }
            Action::Show { id } => show(store, id, output).await,
            Action::Replay(choice) => decide(store, choice, Verdict::Replay, output).await,
            Action::Discard(choice) => decide(store, choice, Verdict::Discard, output).await,
        }
    }
}

/// What `keep` makes of each selected dead letter.
async fn read<T>(
    store: &dyn DeadLetters,
    selection: &Selection,
    keep: fn(DeadLetter) -> T,
) -> Result<Vec<T>> {
    let (mut kept, mut after) = (Vec::new(), i64::MIN);
    loop {
        let page = store.list(selection, after, PAGE).await?;
        let Some(last) = page.last() else { return Ok(kept) };
        after = last.sequence;
        kept.extend(page.into_iter().map(keep));
    }
}

async fn show(store: &dyn DeadLetters, id: Uuid, output: Output) -> Result<()> {
    // One message can be dead for each of several consumers.
    let copies = read(store, &Selection::Ids(vec![id]), Details::from).await?;
    ensure!(!copies.is_empty(), "no dead letter has the id {id}");
    let text = copies.iter().map(Details::to_string).collect::<Vec<_>>().join("\n\n");
    output.result(text, json!({ "dead_letters": copies }))
}

async fn decide(
    store: &dyn DeadLetters,
    Choice { ids, all, yes }: Choice,
    verdict: Verdict,
    output: Output,
) -> Result<()> {
    let (verb, done) = match verdict {
        Verdict::Replay => ("replay", "replayed"),
        Verdict::Discard => ("discard", "discarded"),
    };
    let selection = if all && yes {
        Selection::All
    } else {
        // By id, since any that dies while the question is open was not agreed to.
        let chosen =
            if all { ids_of(store, &Selection::All).await? } else { named(store, ids).await? };
        if !chosen.is_empty() && !yes && (all || verdict == Verdict::Discard) {
            confirm(&format!("{verb} {}", dead_letters(chosen.len() as u64)))?;
        }
        Selection::Ids(chosen)
    };
    let decided = store.decide(&selection, verdict).await?;
    let text = format!("{} will be {done} by a running relay or inbox", dead_letters(decided));
    output.result(text, json!({ done: decided }))
}

/// One for each selected dead letter.
async fn ids_of(store: &dyn DeadLetters, selection: &Selection) -> Result<Vec<Uuid>> {
    read(store, selection, |letter| letter.message.id).await
}

/// Fails if any id names no dead letter, so that a typo changes nothing.
async fn named(store: &dyn DeadLetters, ids: Vec<Uuid>) -> Result<Vec<Uuid>> {
    let found = ids_of(store, &Selection::Ids(ids.clone())).await?;
    let known = BTreeSet::from_iter(&found);
    match ids.iter().find(|id| !known.contains(id)) {
        Some(id) => bail!("no dead letter has the id {id}; nothing was changed"),
        None => Ok(found),
    }
}

fn confirm(action: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        bail!(BadInput::new(format_args!("add --yes to {action}; there is no terminal to ask")));
    }
    eprint!("Really {action}? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}

fn dead_letters(count: u64) -> String {
    format!("{count} dead letter{}", if count == 1 { "" } else { "s" })
}
