//! Puts a run into the page of `sim/page`, whose `run.js` describes the data.

use rustc_hash::FxHashMap;
use serde::Serialize;
use stormbox_scenarios::history::{Id, Narrator, Time, What};

use crate::{Case, Outcome, RuntimeKind};

const TEMPLATE: &str = include_str!("../../page/src/page.html");
const STYLE: &str = include_str!("../../page/src/page.css");
const SCRIPT: &str = concat!(
    include_str!("../../page/src/run.js"),
    include_str!("../../page/src/view.js"),
    include_str!("../../page/src/picture.js"),
    include_str!("../../page/src/list.js"),
    include_str!("../../page/src/main.js"),
);

#[derive(Serialize)]
struct Data<'a> {
    name: &'a str,
    about: &'a str,
    seed: String,
    runtime: String,
    commit: &'a str,
    /// Each message's id and name. Elsewhere a message is its place in this list.
    messages: Vec<(Id, String)>,
    events: Vec<Row<'a>>,
    failure: Option<Verdict<'a>>,
}

/// When, by whom, what, in which words, and about which messages.
#[derive(Serialize)]
struct Row<'a>(Time, &'a str, &'a What, String, Vec<usize>);

#[derive(Serialize)]
struct Verdict<'a> {
    broken: String,
    text: &'a str,
    time: Time,
    messages: Vec<usize>,
}

/// One page that shows the whole run, and needs no other file.
pub(crate) fn html_page(
    case: &Case,
    seed: u64,
    runtime: RuntimeKind,
    outcome: &Outcome,
) -> serde_json::Result<String> {
    let (mut narrator, mut places, mut ids) =
        (Narrator::default(), FxHashMap::default(), Vec::new());
    let mut place = |id: &Id| {
        *places.entry(id.clone()).or_insert_with(|| {
            ids.push(id.clone());
            ids.len() - 1
        })
    };
    let events = outcome.history.iter().map(|event| {
        let words = narrator.tell(&event.what);
        let messages = narrator.subjects(&event.what).iter().map(&mut place).collect();
        Row(event.time, &event.by, &event.what, words, messages)
    });
    let data = Data {
        name: &case.name,
        about: &case.scenario.about,
        seed: seed.to_string(),
        runtime: runtime.to_string(),
        commit: env!("STORMBOX_COMMIT"),
        events: events.collect(),
        failure: outcome.failure.as_ref().map(|failure| Verdict {
            broken: failure.broken.to_string(),
            text: &failure.breach.text,
            time: failure.breach.time,
            messages: failure.breach.about.iter().map(&mut place).collect(),
        }),
        messages: ids.iter().map(|id| (id.clone(), narrator.name(id))).collect(),
    };
    // With no `<` in it, no text can end its script element. It goes in last, so that no text is
    // taken for a placeholder either.
    let json = serde_json::to_string(&data)?.replace('<', "\\u003c");
    let page = TEMPLATE.replace("/* STYLE */", STYLE).replace("/* SCRIPT */", SCRIPT);
    Ok(page.replace("/* RUN */", &json))
}
