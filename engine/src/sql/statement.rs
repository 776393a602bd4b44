//! Statements, written once for all databases.
//!
//! In a template, `{name}` stands for a table or a piece of SQL, and `:name` for a bound value.
//! Only this crate's own text and validated table names are ever written into a statement.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

use uuid::Uuid;

use super::decode::topic_bytes;
use super::{Dialect, Options};
use crate::store::Topic;

/// The longest list for `IN`. Past 1,000 MariaDB no longer reads one as a range of an index.
pub const LIST_MAX: usize = 500;

const TABLES: [&str; 10] = [
    "outbox",
    "parked",
    "scheduled",
    "archive",
    "parts",
    "lanes",
    "relays",
    "inbox",
    "horizons",
    "migrations",
];

/// The pieces that are the same everywhere, unless a dialect has its own.
const COMMON: &[(&str, &str)] = &[
    ("of_topic", "r.consumer = :consumer AND r.topic = :topic"),
    // A parked row's `due_at` is NULL while it waits behind another, and this while it is dead.
    ("never", "9223372036854775807"),
    ("is_dead", "r.due_at = {never}"),
    ("is_not_waiting", "r.due_at IS NOT NULL"),
    ("may_be_due", "r.due_at IS NOT NULL"),
    ("in_due_order", "ORDER BY r.lane, r.due_at"),
    ("is_among_parked", "r.lane = :lane AND r.sequence IN (:sequences)"),
    // The sum keeps the planner from making a range of each gap.
    ("is_not_leaving", "NOT (r.sequence + 0 IN (:sequences) AND r.id IN (:ids))"),
    // At most `Envelope::size`, which leaves out the headers' quotes and escapes.
    (
        "size",
        "(octet_length(r.payload) + coalesce(octet_length(r.message_key), 0)
            + coalesce(octet_length(r.kind), 0) + coalesce(octet_length(r.headers), 0) / 8)",
    ),
    ("first_of_line", "SELECT h.sequence FROM {parked} h {by_line} WHERE h.line ="),
    ("in_line_order", "ORDER BY h.line, h.sequence LIMIT 1"),
    (
        "is_due_head",
        "{may_be_due} AND r.due_at <= {now}
            AND r.sequence = ({first_of_line} r.line {in_line_order})",
    ),
    ("or_keep", "ON CONFLICT DO NOTHING"),
    ("or_update_relay", "ON CONFLICT (id) DO UPDATE SET"),
    ("with_ids", "{table} AS r"),
    ("has_id", "r.id IN (:ids)"),
    ("with_due_rows", "{with_parked_rows}"),
    ("delete_r", "DELETE"),
    ("routines", ""),
    ("extent", "NULL AS oldest, NULL AS newest"),
    ("by_primary", ""),
    ("by_lane", ""),
    ("by_line", ""),
    ("by_due", ""),
    ("by_time", ""),
    ("then", ""),
    ("lane_column", ""),
    ("lane_value", ""),
    ("lock_shared", "FOR SHARE"),
    ("lock", "FOR UPDATE"),
    ("lock_or_skip", "FOR UPDATE SKIP LOCKED"),
];

/// A value to bind. Even a NULL has a type, since PostgreSQL prepares a statement for one.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Int(Option<i64>),
    /// Bytes, since MySQL and SQLite let plain SQL store text that is not UTF-8.
    Text(Option<Cow<'a, [u8]>>),
    Bytes(&'a [u8]),
    Id(Uuid),
    /// Values of one type, at least one. An array on PostgreSQL, and a parameter each elsewhere.
    List(Vec<Value<'a>>),
    /// A JSON array, which a statement reads as a table.
    Json(String),
}

impl<'a> Value<'a> {
    pub fn list(values: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(values.into_iter().map(Into::into).collect())
    }

    /// What the piece `{each}` turns into rows.
    pub fn table<DB: Dialect>(texts: &[&'a str]) -> Self {
        match DB::HAS_ARRAYS {
            true => Self::list(texts.iter().copied()),
            false => Self::Json(serde_json::Value::from(texts).to_string()),
        }
    }

    pub fn consumer(topic: &'a Topic) -> Self {
        topic.consumer.as_deref().unwrap_or_default().into()
    }

    pub fn topic(name: &'a str) -> Self {
        Self::Text(Some(topic_bytes(name)))
    }

    /// About how many bytes it adds to a request.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(Some(text)) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => size_of::<Uuid>(),
        }
    }
}

macro_rules! into_value {
    ($($type:ty: $value:ident => $converted:expr;)*) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from($value: $type) -> Self {
                $converted
            }
        }
    )*};
}

into_value! {
    i64: number => Self::Int(Some(number));
    Option<i64>: number => Self::Int(number);
    u8: lane => i64::from(lane).into();
    usize: count => i64::try_from(count).unwrap_or(i64::MAX).into();
    Duration: duration => micros(duration).into();
    Uuid: id => Self::Id(id);
    &'a str: text => Some(text).into();
    Option<&'a str>: text => Self::Text(text.map(|text| text.as_bytes().into()));
    String: text => Self::Text(Some(text.into_bytes().into()));
}

/// Capped, so that adding it to a time cannot overflow.
pub fn micros(duration: Duration) -> i64 {
    duration.as_micros().min(1 << 60) as i64
}

/// A template, with its values and its own pieces.
pub struct Statement<'a> {
    template: Cow<'a, str>,
    pieces: Vec<(&'static str, Cow<'a, str>)>,
    values: Vec<(Cow<'static, str>, Value<'a>)>,
}

pub fn sql<'a>(template: impl Into<Cow<'a, str>>) -> Statement<'a> {
    Statement { template: template.into(), pieces: Vec::new(), values: Vec::new() }
}

impl<'a> Statement<'a> {
    pub fn bind(mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Value<'a>>) -> Self {
        self.values.push((name.into(), value.into()));
        self
    }

    pub fn piece(mut self, name: &'static str, template: impl Into<Cow<'a, str>>) -> Self {
        self.pieces.push((name, template.into()));
        self
    }

    /// Binds `:consumer` and `:topic`.
    pub fn of(self, topic: &'a Topic) -> Self {
        self.bind("consumer", Value::consumer(topic)).bind("topic", Value::topic(&topic.name))
    }

    /// The SQL, and the values for its parameters.
    pub fn render<DB: Dialect>(&self, names: &Names) -> (String, Vec<&Value<'a>>) {
        let mut rendered = (String::with_capacity(2 * self.template.len()), Vec::new());
        self.expand::<DB>(&self.template, names, &mut rendered);
        rendered
    }

    fn expand<'s, DB: Dialect>(
        &'s self,
        mut rest: &str,
        names: &Names,
        rendered: &mut (String, Vec<&'s Value<'a>>),
    ) {
        while let Some(start) = rest.find(['{', ':']) {
            let (before, marked) = rest.split_at(start);
            let (mark, after) = marked.split_at(1);
            let is_outside = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
            let (name, after_name) = after.split_at(after.find(is_outside).unwrap_or(after.len()));
            rendered.0 += before;
            rest = if let ("{", Some(after_piece)) = (mark, after_name.strip_prefix('}'))
                && let Some(piece) = self.find_piece::<DB>(name, names)
            {
                self.expand::<DB>(piece, names, rendered);
                after_piece
            } else if mark == ":"
                && let Some((_, value)) = self.values.iter().find(|(known, _)| known == name)
            {
                write_parameter::<DB>(value, rendered);
                after_name
            } else {
                rendered.0 += mark;
                after
            };
        }
        rendered.0 += rest;
    }

    fn find_piece<'s, DB: Dialect>(&'s self, name: &str, names: &'s Names) -> Option<&'s str> {
        let own = self.pieces.iter().map(|(name, piece)| (*name, &**piece));
        let names = names.0.iter().map(|(name, piece)| (*name, &**piece));
        let mut all = own.chain(names).chain(DB::PIECES.iter().chain(COMMON).copied());
        all.find_map(|(known, piece)| (known == name).then_some(piece))
    }
}

fn write_parameter<'s, 'a, DB: Dialect>(
    value: &'s Value<'a>,
    rendered: &mut (String, Vec<&'s Value<'a>>),
) {
    let (text, values) = rendered;
    if DB::HAS_ARRAYS {
        if matches!(value, Value::List(_)) && text.ends_with("IN (") {
            text.replace_range(text.len() - "IN (".len().., "= ANY(");
        }
        let known = values.iter().position(|known| std::ptr::eq(*known, value));
        let place = known.unwrap_or_else(|| {
            values.push(value);
            values.len() - 1
        });
        let _ = write!(text, "${}", place + 1);
    } else if let Value::List(items) = value {
        // A list of lists is the rows of a VALUES clause.
        for (place, item) in items.iter().enumerate() {
            let (open, close) = if matches!(item, Value::List(_)) { ("(", ")") } else { ("", "") };
            rendered.0.extend([if place == 0 { "" } else { ", " }, open]);
            write_parameter::<DB>(item, rendered);
            rendered.0 += close;
        }
    } else {
        *text += if matches!(value, Value::Text(_)) { DB::TEXT_PARAMETER } else { "?" };
        values.push(value);
    }
}

/// The pieces that name one store's tables.
pub struct Names(Vec<(&'static str, String)>);

impl Names {
    pub fn new<DB: Dialect>(options: &Options) -> Self {
        let Options { schema, table_prefix: prefix, .. } = options;
        let schema = schema.as_ref().map(|schema| format!("{0}{schema}{0}", DB::QUOTE));
        let qualifier = schema.as_ref().map(|schema| format!("{schema}.")).unwrap_or_default();
        let mut names = TABLES.map(|table| (table, format!("{qualifier}{prefix}{table}"))).to_vec();
        names.extend([("prefix", prefix.clone()), ("schema", schema.unwrap_or_default())]);
        Self(names)
    }
}
