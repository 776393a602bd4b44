//! Where a store's tables are, and how many connections it may open.

/// The settings of a [`SqlStore`](super::SqlStore).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct Options {
    /// The schema (on MySQL, the database) that holds the tables, if not the connection's own.
    pub schema: Option<String>,
    /// What each table's name starts with: `stormbox_` by default.
    pub table_prefix: String,
    /// The most connections for relaying and intake: 8 by default. Heartbeats have one more.
    pub relay_connections_max: usize,
    /// The most handlers that run at once, each on its own connection: 32 by default. One slow
    /// topic can occupy one for each of its lanes. SQLite runs one at a time regardless.
    pub handler_connections_max: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            schema: None,
            table_prefix: "stormbox_".into(),
            relay_connections_max: 8,
            handler_connections_max: 32,
        }
    }
}

impl Options {
    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let require =
            |holds: bool, name, rule| holds.then_some(()).ok_or(ConfigError::Option { name, rule });
        require(
            self.schema.as_deref().is_none_or(|schema| is_name(schema, 63)),
            "schema",
            "1 to 63 of a-z, 0-9 and _, not starting with a digit",
        )?;
        // PostgreSQL cuts names at 63 bytes, and an index's name adds to the prefix.
        require(
            is_name(&self.table_prefix, 40),
            "table_prefix",
            "1 to 40 of a-z, 0-9 and _, not starting with a digit",
        )?;
        for (name, count) in [
            ("relay_connections_max", self.relay_connections_max),
            ("handler_connections_max", self.handler_connections_max),
        ] {
            require((1..=10_000).contains(&count), name, "between 1 and 10,000")?;
        }
        Ok(())
    }
}

/// Names are written into statements, so only those that mean the same on every server will do.
fn is_name(name: &str, bytes_max: usize) -> bool {
    (1..=bytes_max).contains(&name.len())
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}

/// Why a store cannot be set up as asked. It never repeats the URL, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The URL cannot be used.
    #[error("the database's URL is invalid: {0}")]
    Url(String),
    /// One of the [`Options`] cannot work.
    #[error("`{name}` must be {rule}")]
    Option {
        /// Its name.
        name: &'static str,
        /// What it must be.
        rule: &'static str,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_reach_a_statement() {
        let with_prefix = |prefix: &str| Options { table_prefix: prefix.into(), ..<_>::default() };
        let with_schema = |schema: &str| Options { schema: Some(schema.into()), ..<_>::default() };
        assert_eq!(with_prefix("shop_2_").check(), Ok(()));
        assert_eq!(with_schema("order").check(), Ok(()));
        for bad in ["", "2a", "Shop", "a\"b", "a`b", "a b", "a.b", "é", &"a".repeat(64)] {
            assert!(with_prefix(bad).check().unwrap_err().to_string().contains("`table_prefix`"));
            assert!(with_schema(bad).check().unwrap_err().to_string().contains("`schema`"));
        }
    }
}
