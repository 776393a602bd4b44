-- Times are microseconds since the Unix epoch. An empty consumer stands for the broker.
-- Text is stored as bytes, because collations take different keys for the same.

-- Messages that have not been tried.
CREATE TABLE IF NOT EXISTS {outbox} (
    sequence    BIGINT NOT NULL AUTO_INCREMENT,
    enqueued_at BIGINT NOT NULL DEFAULT ({now}),
    id          CHAR(36) CHARACTER SET ascii NOT NULL DEFAULT (UUID()),
    consumer    VARBINARY(255) NOT NULL DEFAULT '',
    topic       VARBINARY(512) NOT NULL,
    message_key LONGBLOB,
    kind        LONGBLOB,
    headers     LONGBLOB,
    defect      BLOB,
    payload     LONGBLOB NOT NULL,
    -- A default, since MariaDB allows no generated column in a primary key.
    lane        TINYINT NOT NULL DEFAULT (COALESCE(CRC32(message_key), CRC32(id)) % 16),
    size        BIGINT AS (LENGTH(payload) + COALESCE(LENGTH(message_key), 0)
                    + COALESCE(LENGTH(kind), 0) + COALESCE(LENGTH(headers), 0) DIV 8) STORED,
    PRIMARY KEY (consumer, topic, lane, sequence),
    -- AUTO_INCREMENT needs it.
    KEY by_sequence (sequence),
    CONSTRAINT {prefix}id_is_uuid CHECK (id REGEXP '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'),
    CONSTRAINT {prefix}lane_is_default
        CHECK (lane = COALESCE(CRC32(message_key), CRC32(id)) % 16)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Messages that failed, and the later ones of their keys. The rows of one key share a line.
-- due_at is NULL while a row waits behind another, and the largest BIGINT while it is dead.
CREATE TABLE IF NOT EXISTS {parked} (
    sequence    BIGINT NOT NULL PRIMARY KEY,
    enqueued_at BIGINT NOT NULL,
    id          CHAR(36) CHARACTER SET ascii NOT NULL,
    consumer    VARBINARY(255) NOT NULL,
    topic       VARBINARY(512) NOT NULL,
    lane        TINYINT NOT NULL,
    line        VARBINARY(64) NOT NULL,
    due_at      BIGINT,
    -- It stands in for a partial index: the poll never looks at waiting or dead rows.
    state       TINYINT AS (CASE WHEN due_at < {never} THEN 0
                    WHEN due_at IS NULL THEN 1 ELSE 2 END) STORED,
    attempts    BIGINT NOT NULL,
    crashes     BIGINT NOT NULL,
    verdict     VARBINARY(16),
    reason      BLOB,
    message_key LONGBLOB,
    kind        LONGBLOB,
    headers     LONGBLOB,
    defect      BLOB,
    payload     LONGBLOB NOT NULL,
    size        BIGINT AS (LENGTH(payload) + COALESCE(LENGTH(message_key), 0)
                    + COALESCE(LENGTH(kind), 0) + COALESCE(LENGTH(headers), 0) DIV 8) STORED,
    KEY by_line (line, sequence),
    KEY by_due (state, consumer, topic, lane, due_at, sequence),
    KEY by_time (due_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Messages that wait for their time. consumers is a JSON array of where each then goes.
CREATE TABLE IF NOT EXISTS {scheduled} (
    id          CHAR(36) CHARACTER SET ascii NOT NULL PRIMARY KEY,
    due_at      BIGINT NOT NULL,
    consumers   LONGBLOB NOT NULL,
    topic       VARBINARY(512) NOT NULL,
    message_key LONGBLOB,
    kind        LONGBLOB,
    headers     LONGBLOB,
    payload     LONGBLOB NOT NULL,
    size        BIGINT AS (LENGTH(payload) + COALESCE(LENGTH(message_key), 0)
                    + COALESCE(LENGTH(kind), 0) + COALESCE(LENGTH(headers), 0) DIV 8) STORED,
    KEY by_time (due_at, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Delivered messages, of the topics that keep them.
CREATE TABLE IF NOT EXISTS {archive} (
    id               CHAR(36) CHARACTER SET ascii NOT NULL,
    sequence         BIGINT NOT NULL,
    enqueued_at      BIGINT NOT NULL,
    delivered_at     BIGINT NOT NULL,
    expires_at       BIGINT NOT NULL,
    broker_partition INT,
    broker_offset    BIGINT,
    consumer         VARBINARY(255) NOT NULL,
    topic            VARBINARY(512) NOT NULL,
    message_key      LONGBLOB,
    kind             LONGBLOB,
    headers          LONGBLOB,
    payload          LONGBLOB NOT NULL,
    PRIMARY KEY (id, sequence, consumer),
    KEY by_expiry (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- The rest of each local payload that is too large for one request.
CREATE TABLE IF NOT EXISTS {parts} (
    sequence BIGINT NOT NULL,
    id       CHAR(36) CHARACTER SET ascii NOT NULL,
    place    INT NOT NULL,
    part     LONGBLOB NOT NULL,
    PRIMARY KEY (sequence, id, place)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS {lanes} (
    consumer VARBINARY(255) NOT NULL,
    topic    VARBINARY(512) NOT NULL,
    lane     TINYINT NOT NULL,
    epoch    BIGINT NOT NULL,
    owner    CHAR(36) CHARACTER SET ascii,
    PRIMARY KEY (consumer, topic, lane)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {relays} (
    id         CHAR(36) CHARACTER SET ascii NOT NULL PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    topics     LONGBLOB NOT NULL
) ENGINE = InnoDB;

-- The ids that each consumer has seen.
CREATE TABLE IF NOT EXISTS {inbox} (
    id         CHAR(36) CHARACTER SET ascii NOT NULL,
    consumer   VARBINARY(255) NOT NULL,
    stamped_at BIGINT NOT NULL DEFAULT ({now}),
    PRIMARY KEY (id, consumer),
    KEY by_age (consumer, stamped_at)
) ENGINE = InnoDB;

-- The latest stamp among each consumer's purged ids.
CREATE TABLE IF NOT EXISTS {horizons} (
    consumer     VARBINARY(255) NOT NULL PRIMARY KEY,
    purged_up_to BIGINT
) ENGINE = InnoDB;
