//! Searches that take an index whatever the table's size and statistics.

/// A lookup for each id. `IN` becomes a scan on a small table, even with its index forced, and so
/// would wait for the rows of the application's open transactions.
pub const WITH_IDS: &str =
    "JSON_TABLE(:list, '$[*]' COLUMNS (id CHAR(36) CHARACTER SET ascii PATH '$')) j
    STRAIGHT_JOIN {table} r {by_primary}";

/// The lanes of the first hundred due rows. If there are that many, each lane's earliest row is
/// looked at as well; a row is parked under a lease, so its lane is listed.
///
/// Skipping from lane to lane is up to the planner here, which may read every parked row instead.
pub const WITH_DUE_ROWS: &str = "
    SELECT * FROM (
        SELECT r.consumer, r.topic, r.lane FROM {parked} r {by_time} WHERE r.due_at <= {now} LIMIT 100
    ) few
    UNION
    SELECT w.consumer, w.topic, w.lane
    FROM (
        SELECT r.due_at FROM {parked} r {by_time} WHERE r.due_at <= {now} LIMIT 1 OFFSET 99
    ) many STRAIGHT_JOIN {lanes} w
    WHERE (SELECT r.due_at FROM {parked} r {by_due} WHERE {of_lane} AND {may_be_due} LIMIT 1) <= {now}";
