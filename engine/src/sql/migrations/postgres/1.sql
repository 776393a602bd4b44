-- Times are microseconds since the Unix epoch. An empty consumer stands for the broker.

-- Messages that have not been tried.
CREATE TABLE IF NOT EXISTS {outbox} (
    sequence    bigint GENERATED ALWAYS AS IDENTITY,
    enqueued_at bigint NOT NULL DEFAULT {now},
    id          uuid NOT NULL DEFAULT gen_random_uuid(),
    lane        smallint NOT NULL,
    consumer    varchar(255) COLLATE "C" NOT NULL DEFAULT '',
    topic       varchar(512) COLLATE "C" NOT NULL,
    message_key text COLLATE "C",
    kind        text,
    headers     text,
    defect      text,
    payload     bytea NOT NULL,
    PRIMARY KEY (consumer, topic, lane, sequence)
) WITH (
    -- Every row is deleted soon, and giving pages back would lock out the producers.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false
);

-- Not a generated column: with one in its key, version 18 refuses deletes from a published table.
CREATE OR REPLACE FUNCTION {outbox}_lane() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN NEW.lane := coalesce(hashtext(NEW.message_key), NEW.sequence) & 15; RETURN NEW; END';
-- The library's own inserts bring the right lane, which saves the call.
CREATE OR REPLACE TRIGGER set_lane BEFORE INSERT ON {outbox} FOR EACH ROW
    WHEN ((NEW.lane = coalesce(hashtext(NEW.message_key), NEW.lane) & 15) IS NOT TRUE)
    EXECUTE FUNCTION {outbox}_lane();
-- Whatever the producer's session_replication_role.
ALTER TABLE {outbox} ENABLE ALWAYS TRIGGER set_lane;

-- Messages that failed, and the later ones of their keys. The rows of one key share a line.
-- due_at is NULL while a row waits behind another, and the largest bigint while it is dead.
CREATE TABLE IF NOT EXISTS {parked} (
    sequence    bigint NOT NULL,
    enqueued_at bigint NOT NULL,
    due_at      bigint,
    attempts    bigint NOT NULL,
    crashes     bigint NOT NULL,
    id          uuid NOT NULL,
    lane        smallint NOT NULL,
    consumer    varchar(255) COLLATE "C" NOT NULL,
    topic       varchar(512) COLLATE "C" NOT NULL,
    line        text COLLATE "C" NOT NULL,
    verdict     text,
    reason      text,
    message_key text COLLATE "C",
    kind        text,
    headers     text,
    defect      text,
    payload     bytea NOT NULL,
    PRIMARY KEY (lane, sequence)
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = false);
CREATE INDEX IF NOT EXISTS {prefix}parked_by_line ON {parked} (line, sequence);
CREATE INDEX IF NOT EXISTS {prefix}parked_by_due ON {parked} (consumer, topic, lane, due_at, sequence)
    WHERE due_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS {prefix}parked_dead ON {parked} (sequence) WHERE due_at = {never};

-- Messages that wait for their time. consumers is a JSON array of where each then goes.
CREATE TABLE IF NOT EXISTS {scheduled} (
    due_at      bigint NOT NULL,
    id          uuid PRIMARY KEY,
    consumers   text NOT NULL,
    topic       varchar(512) COLLATE "C" NOT NULL,
    message_key text,
    kind        text,
    headers     text,
    payload     bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = false);
CREATE INDEX IF NOT EXISTS {prefix}scheduled_by_time ON {scheduled} (due_at, id);

-- Delivered messages, of the topics that keep them.
CREATE TABLE IF NOT EXISTS {archive} (
    sequence         bigint NOT NULL,
    enqueued_at      bigint NOT NULL,
    delivered_at     bigint NOT NULL,
    expires_at       bigint NOT NULL,
    broker_offset    bigint,
    broker_partition integer,
    id               uuid NOT NULL,
    consumer         varchar(255) COLLATE "C" NOT NULL,
    topic            varchar(512) COLLATE "C" NOT NULL,
    message_key      text,
    kind             text,
    headers          text,
    payload          bytea NOT NULL,
    PRIMARY KEY (id, sequence, consumer)
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
CREATE INDEX IF NOT EXISTS {prefix}archive_by_expiry ON {archive} (expires_at);

CREATE TABLE IF NOT EXISTS {lanes} (
    consumer varchar(255) COLLATE "C" NOT NULL,
    topic    varchar(512) COLLATE "C" NOT NULL,
    lane     smallint NOT NULL,
    epoch    bigint NOT NULL,
    owner    uuid,
    PRIMARY KEY (consumer, topic, lane)
);

CREATE TABLE IF NOT EXISTS {relays} (
    id         uuid PRIMARY KEY,
    expires_at bigint NOT NULL,
    topics     text NOT NULL
);

-- The fence and the delete that end a handler's transaction. As a function it has planner settings
-- of its own, and can stop the COMMIT that is sent with it. No line of it ends with a semicolon,
-- at which some migration tools split a script.
CREATE OR REPLACE FUNCTION {outbox}_complete(text, text, bigint, bigint, bigint, uuid) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
    SET plan_cache_mode = force_generic_plan SET lock_timeout = '10s' AS
'BEGIN
    IF current_setting(''stormbox.handler'') <> ''on'' THEN RAISE ''it was ended early''; END IF
    ; PERFORM FROM {lanes} WHERE consumer = $1 AND topic = $2 AND lane = $3 AND epoch = $4 FOR SHARE
    ; IF FOUND THEN DELETE FROM {outbox}
        WHERE consumer = $1 AND topic = $2 AND lane = $3 AND sequence = $5 AND id = $6; END IF
    ; IF NOT FOUND THEN RAISE ''the lease or the message has gone'' USING ERRCODE = ''{lost}''; END IF
; END';

-- The ids that each consumer has seen.
CREATE TABLE IF NOT EXISTS {inbox} (
    stamped_at bigint NOT NULL DEFAULT {now},
    id         uuid NOT NULL,
    consumer   varchar(255) COLLATE "C" NOT NULL,
    PRIMARY KEY (id, consumer)
);
-- The condition always holds. It keeps a search by id from being planned on this index.
CREATE INDEX IF NOT EXISTS {prefix}inbox_by_age ON {inbox} (consumer, stamped_at)
    WHERE stamped_at >= 0;

-- The latest stamp among each consumer's purged ids.
CREATE TABLE IF NOT EXISTS {horizons} (
    consumer     varchar(255) COLLATE "C" PRIMARY KEY,
    purged_up_to bigint
);
