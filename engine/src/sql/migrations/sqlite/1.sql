-- Times are microseconds since the Unix epoch. An empty consumer stands for the broker.

-- Messages that have not been tried.
CREATE TABLE IF NOT EXISTS {outbox} (
    sequence    INTEGER PRIMARY KEY AUTOINCREMENT,
    enqueued_at INTEGER NOT NULL DEFAULT {now},
    id          TEXT COLLATE NOCASE NOT NULL DEFAULT (lower(
                    hex(randomblob(4)) || '-' || hex(randomblob(2))
                    || '-4' || substr(hex(randomblob(2)), 2)
                    || '-' || substr('89ab', 1 + (random() & 3), 1) || substr(hex(randomblob(2)), 2)
                    || '-' || hex(randomblob(6)))),
    consumer    TEXT NOT NULL DEFAULT '',
    topic       TEXT NOT NULL,
    message_key TEXT,
    -- Any client must be able to insert, and SQLite has no hash function. This one mixes the key's
    -- length and last six bytes with six from the rest of it.
    lane        INTEGER NOT NULL AS (CASE WHEN message_key IS NULL THEN sequence ELSE (
                    length(CAST(message_key AS BLOB))
                    + 40503 * ifnull(unicode(substr(CAST(message_key AS BLOB), -1, 1)), 0)
                    + 15473 * ifnull(unicode(substr(CAST(message_key AS BLOB), -2, 1)), 0)
                    + 55967 * ifnull(unicode(substr(CAST(message_key AS BLOB), -3, 1)), 0)
                    + 30941 * ifnull(unicode(substr(CAST(message_key AS BLOB), -4, 1)), 0)
                    + 5923 * ifnull(unicode(substr(CAST(message_key AS BLOB), -5, 1)), 0)
                    + 46411 * ifnull(unicode(substr(CAST(message_key AS BLOB), -6, 1)), 0)
                    + 21397 * ifnull(unicode(substr(CAST(message_key AS BLOB), 1, 1)), 0)
                    + 61879 * ifnull(unicode(substr(CAST(message_key AS BLOB), 3, 1)), 0)
                    + 36857 * ifnull(unicode(substr(CAST(message_key AS BLOB), 6, 1)), 0)
                    + 11833 * ifnull(unicode(substr(CAST(message_key AS BLOB), 8, 1)), 0)
                    + 52321 * ifnull(unicode(substr(CAST(message_key AS BLOB), 11, 1)), 0)
                    + 27299 * ifnull(unicode(substr(CAST(message_key AS BLOB),
                        length(CAST(message_key AS BLOB)) / 2, 1)), 0)
                ) % 65521 END % 16) STORED,
    kind        TEXT,
    headers     TEXT,
    defect      TEXT,
    payload     BLOB NOT NULL,
    CONSTRAINT topic_is_text CHECK (typeof(topic) = 'text'),
    CONSTRAINT id_is_uuid CHECK (
        typeof(id) = 'text' AND length(CAST(id AS BLOB)) = 36 AND length(replace(id, '-', '')) = 32
        AND id GLOB '????????-????-????-????-????????????' AND id NOT GLOB '*[^0-9a-fA-F-]*')
);
CREATE INDEX IF NOT EXISTS {prefix}outbox_by_lane ON {outbox} (consumer, topic, lane, sequence);

-- Messages that failed, and the later ones of their keys. The rows of one key share a line.
-- due_at is NULL while a row waits behind another, and the largest integer while it is dead.
CREATE TABLE IF NOT EXISTS {parked} (
    sequence    INTEGER PRIMARY KEY,
    enqueued_at INTEGER NOT NULL,
    id          TEXT COLLATE NOCASE NOT NULL,
    consumer    TEXT NOT NULL,
    topic       TEXT NOT NULL,
    lane        INTEGER NOT NULL,
    line        TEXT NOT NULL,
    due_at      INTEGER,
    attempts    INTEGER NOT NULL,
    crashes     INTEGER NOT NULL,
    verdict     TEXT,
    reason      TEXT,
    message_key TEXT,
    kind        TEXT,
    headers     TEXT,
    defect      TEXT,
    payload     BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS {prefix}parked_by_line ON {parked} (line, sequence);
CREATE INDEX IF NOT EXISTS {prefix}parked_by_due ON {parked} (consumer, topic, lane, due_at, sequence)
    WHERE due_at IS NOT NULL;

-- Messages that wait for their time. consumers is a JSON array of where each then goes.
CREATE TABLE IF NOT EXISTS {scheduled} (
    id          TEXT COLLATE NOCASE NOT NULL PRIMARY KEY,
    due_at      INTEGER NOT NULL,
    consumers   TEXT NOT NULL,
    topic       TEXT NOT NULL,
    message_key TEXT,
    kind        TEXT,
    headers     TEXT,
    payload     BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS {prefix}scheduled_by_time ON {scheduled} (due_at, id);

-- Delivered messages, of the topics that keep them.
CREATE TABLE IF NOT EXISTS {archive} (
    id               TEXT COLLATE NOCASE NOT NULL,
    sequence         INTEGER NOT NULL,
    enqueued_at      INTEGER NOT NULL,
    delivered_at     INTEGER NOT NULL,
    expires_at       INTEGER NOT NULL,
    broker_partition INTEGER,
    broker_offset    INTEGER,
    consumer         TEXT NOT NULL,
    topic            TEXT NOT NULL,
    message_key      TEXT,
    kind             TEXT,
    headers          TEXT,
    payload          BLOB NOT NULL,
    PRIMARY KEY (id, sequence, consumer)
);
CREATE INDEX IF NOT EXISTS {prefix}archive_by_expiry ON {archive} (expires_at);

CREATE TABLE IF NOT EXISTS {lanes} (
    consumer TEXT NOT NULL,
    topic    TEXT NOT NULL,
    lane     INTEGER NOT NULL,
    epoch    INTEGER NOT NULL,
    owner    TEXT,
    PRIMARY KEY (consumer, topic, lane)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS {relays} (
    id         TEXT NOT NULL PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    topics     TEXT NOT NULL
);

-- The ids that each consumer has seen.
CREATE TABLE IF NOT EXISTS {inbox} (
    id         TEXT NOT NULL,
    consumer   TEXT NOT NULL,
    stamped_at INTEGER NOT NULL DEFAULT {now},
    PRIMARY KEY (id, consumer)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS {prefix}inbox_by_age ON {inbox} (consumer, stamped_at)
    WHERE stamped_at >= 0;

-- The latest stamp among each consumer's purged ids.
CREATE TABLE IF NOT EXISTS {horizons} (
    consumer     TEXT NOT NULL PRIMARY KEY,
    purged_up_to INTEGER
);
