-- Schema version 1. It is released, so a change goes into a new file.
--
-- Times are Unix milliseconds by the database's clock. A position counts the
-- bytes that a log has ever held. The greatest bigint means never.

-- The cluster
-- ===========

CREATE TABLE cluster (
    singleton       integer PRIMARY KEY CHECK (singleton = 1),
    id              text    NOT NULL,
    generation      bigint  NOT NULL DEFAULT 0, -- never behind the marker object
    leader_epoch    integer NOT NULL DEFAULT 0,
    catalog_version bigint  NOT NULL DEFAULT 0,
    partitions      integer NOT NULL DEFAULT 0
);

CREATE TABLE counters (
    name  text   PRIMARY KEY,
    value bigint NOT NULL
) {{.Churn 10}} {{.Clustered}};

-- forced_shutdown_at is when a broker last had to cancel work in order to stop,
-- or 0 if none has.
INSERT INTO counters VALUES ('producer_id', 0), ('forced_shutdown_at', 0);

-- A broker is live until expires_at. Each stay in the cluster has an incarnation
-- of its own, so whatever was granted to one ends with it.
CREATE TABLE brokers (
    id          integer PRIMARY KEY,
    incarnation bigint  NOT NULL UNIQUE,
    host        text    NOT NULL,
    port        integer NOT NULL,
    zone        text    NOT NULL,
    expires_at  bigint  NOT NULL
) {{.Churn 20}};

-- A job that no broker of the cluster is to run.
CREATE TABLE job_pauses (
    name      text   PRIMARY KEY,
    paused_at bigint NOT NULL,
    reason    text   NOT NULL
);

-- A user's password is kept only as the SCRAM keys that are derived from it.
CREATE TABLE users (
    name              text      PRIMARY KEY,
    role              text      NOT NULL,
    salt              {{.Blob}} NOT NULL,
    iterations        integer   NOT NULL,
    sha256_stored_key {{.Blob}} NOT NULL,
    sha256_server_key {{.Blob}} NOT NULL,
    sha512_stored_key {{.Blob}} NOT NULL,
    sha512_server_key {{.Blob}} NOT NULL
);

-- One row. Each change of a user locks it first, and raises the version.
CREATE TABLE user_list (
    id        integer PRIMARY KEY CHECK (id = 1),
    version   bigint  NOT NULL,
    decoy_key text    NOT NULL
);

INSERT INTO user_list VALUES (1, 1, {{if .Postgres}}gen_random_uuid()::text{{else}}hex(randomblob(16)){{end}});

-- Topics and their settings
-- =========================

CREATE TABLE topics (
    id                 {{.Serial32}},
    uuid               {{.Blob}} NOT NULL UNIQUE,
    name               text      NOT NULL UNIQUE,
    partitions         integer   NOT NULL,
    replication_factor integer   NOT NULL
);

-- A topic's policy has no prefix, a prefix's has topic 0, and the cluster's has
-- neither.
CREATE TABLE policies (
    topic_id integer NOT NULL,
    prefix   text    NOT NULL,
    name     text    NOT NULL,
    value    text    NOT NULL,
    PRIMARY KEY (topic_id, prefix, name)
) {{.Clustered}};

-- Records
-- =======

-- The records of one partition.
CREATE TABLE logs (
    id               {{.Serial32}},
    topic_id         integer NOT NULL,
    partition_index  integer NOT NULL,
    deleted          boolean NOT NULL DEFAULT false,
    created_at       bigint  NOT NULL, -- or restored: an older producer may start at any sequence
    start_offset     bigint  NOT NULL DEFAULT 0,
    end_offset       bigint  NOT NULL DEFAULT 0,
    start_position   bigint  NOT NULL DEFAULT 0, -- of the extent that holds start_offset
    end_position     bigint  NOT NULL DEFAULT 0,
    appended_at      bigint  NOT NULL DEFAULT 0,
    due_at           bigint  NOT NULL DEFAULT 9223372036854775807,
    rest_until       bigint  NOT NULL DEFAULT 0, -- a commit makes it due no sooner
    due_position     bigint  NOT NULL DEFAULT 9223372036854775807, -- the end at which its size limit bites
    consumed         boolean NOT NULL DEFAULT false, -- whether a change of offsets makes it due
    delayed          bigint  NOT NULL DEFAULT 0, -- its rows in that table
    UNIQUE (topic_id, partition_index)
) {{.Churn 50}};

CREATE INDEX logs_by_due_at ON logs (due_at);

-- A run of one log's batches in one object, to which it holds one reference.
-- The largest table by far: columns are ordered to need no padding, and it has
-- no other index and no foreign key.
CREATE TABLE extents (
    last_offset     bigint    NOT NULL,
    end_position    bigint    NOT NULL,
    appended_at     bigint    NOT NULL, -- never decreases along a log
    max_time        bigint    NOT NULL,
    object_id       bigint    NOT NULL,
    log_id          integer   NOT NULL,
    records         integer   NOT NULL,
    object_position integer   NOT NULL,
    size            integer   NOT NULL,
    log_append_time boolean   NOT NULL,
    dropped         {{.Blob}} NOT NULL, -- the duplicates in its one batch, a bit each
    PRIMARY KEY (log_id, last_offset)
) {{.Churn 100}} {{.Clustered}};

-- A record that waits for its offset. It holds one reference to its object. Ids
-- rise in the order of arrival within a log.
CREATE TABLE delayed (
    id              {{.Serial64}},
    due_at          bigint  NOT NULL,
    produced_at     bigint  NOT NULL,
    record_time     bigint  NOT NULL,
    key_hash        bigint  NOT NULL,
    object_id       bigint  NOT NULL,
    log_id          integer NOT NULL,
    topic_id        integer NOT NULL,
    object_position integer NOT NULL,
    size            integer NOT NULL,
    log_append_time boolean NOT NULL
) {{.Churn 100}};

CREATE INDEX delayed_by_due_at ON delayed (due_at, id);

CREATE INDEX delayed_by_topic ON delayed (topic_id, due_at, id);

-- An object has its row from before its upload until its delete is confirmed.
CREATE TABLE objects (
    id           {{.Serial64}},
    nonce        bigint  NOT NULL,           -- the random part of its key
    delete_after bigint,                     -- set exactly while refs is 0
    size         integer NOT NULL DEFAULT 0, -- 0 unless it was committed
    refs         integer NOT NULL DEFAULT 0 CHECK (refs >= 0),
    state        text    NOT NULL CHECK (state IN ('reserved', 'committed', 'condemned', 'requeued')),
    CHECK ((refs = 0) = (delete_after IS NOT NULL))
) {{.Churn 70}};

CREATE INDEX objects_by_delete_after ON objects (delete_after) WHERE delete_after IS NOT NULL;

-- Duplicates
-- ==========

-- What an idempotent producer last wrote to a log.
CREATE TABLE producers (
    log_id      integer   NOT NULL,
    producer_id bigint    NOT NULL,
    epoch       integer   NOT NULL,
    expires_at  bigint    NOT NULL,
    batches     {{.Blob}} NOT NULL, -- the last five
    PRIMARY KEY (log_id, producer_id)
) {{.Churn 50}} {{.Clustered}};

CREATE INDEX producers_by_expiry ON producers (expires_at);

-- An id is a duplicate until expires_at, whether or not its row has been swept.
CREATE TABLE dedupe_ids (
    expires_at bigint    NOT NULL,
    topic_id   integer   NOT NULL,
    hash       {{.Blob}} NOT NULL,
    PRIMARY KEY (topic_id, hash)
) {{.Churn 100}} {{.Clustered}};

-- Queries repeat the condition. Were it "<", SQLite could take it for the end of
-- their range, and read every live id.
CREATE INDEX dedupe_ids_by_expiry ON dedupe_ids (expires_at) WHERE expires_at <> 9223372036854775807;

-- Consumer groups
-- ===============

CREATE TABLE groups (
    id            {{.Serial64}},
    coordinator   bigint    NOT NULL, -- a broker's incarnation, which may have ended
    idle_since    bigint,             -- set exactly while the group has no members
    generation    integer   NOT NULL DEFAULT 0,
    name          text      NOT NULL UNIQUE,
    phase         text      NOT NULL DEFAULT '',
    protocol_type text      NOT NULL DEFAULT '',
    members       {{.Blob}}           -- in the coordinator's own format
) {{.Churn 70}};

CREATE INDEX groups_by_idle_since ON groups (idle_since) WHERE idle_since IS NOT NULL;

CREATE INDEX groups_with_members ON groups (id) WHERE idle_since IS NULL;

-- A commit changes no indexed column, so it stays within its page.
CREATE TABLE offsets (
    group_id     bigint    NOT NULL,
    next_offset  bigint    NOT NULL,
    log_id       integer   NOT NULL,
    topic_id     integer   NOT NULL,
    leader_epoch integer   NOT NULL,
    metadata     {{.Blob}} NOT NULL,
    PRIMARY KEY (group_id, log_id)
) {{.Churn 50}} {{.Clustered}};

CREATE INDEX offsets_by_topic ON offsets (topic_id, group_id);

-- Work that waits for a job
-- =========================

-- A changed policy whose logs are being made due, and the last log reached.
CREATE TABLE rescans (
    topic_id       integer NOT NULL,
    prefix         text    NOT NULL,
    last_topic     integer NOT NULL,
    last_partition integer NOT NULL,
    PRIMARY KEY (topic_id, prefix)
) {{.Clustered}};

-- Extents to drop: those whose last offset is in [from_offset, to_offset). A
-- range that never ends belongs to a deleted log.
CREATE TABLE purges (
    id          {{.Serial64}},
    log_id      integer NOT NULL,
    from_offset bigint  NOT NULL,
    to_offset   bigint  NOT NULL
) {{.Churn 70}};

-- References that the purger is to take off an object.
CREATE TABLE releases (
    id        {{.Serial64}},
    object_id bigint  NOT NULL,
    refs      integer NOT NULL
) {{.Churn 100}};

-- Deleted topics whose ids are still to be swept.
CREATE TABLE dropped_topics (id integer PRIMARY KEY);

-- Restores
-- ========

-- Each restore begins a leader epoch.
CREATE TABLE restores (
    epoch       integer PRIMARY KEY,
    restored_at bigint  NOT NULL
);

-- Where a restore found a log's end. A log without a row was empty then, or did
-- not exist. The rows go with their log: SQLite runs without foreign keys, so
-- there a trigger sees to that.
CREATE TABLE epoch_starts (
    start_offset bigint  NOT NULL,
    log_id       integer NOT NULL {{if .Postgres}}REFERENCES logs ON DELETE CASCADE{{end}},
    epoch        integer NOT NULL,
    PRIMARY KEY (log_id, epoch)
) {{.Clustered}};
{{if not .Postgres}}
CREATE TRIGGER log_went AFTER DELETE ON logs BEGIN DELETE FROM epoch_starts WHERE log_id = old.id; END;
{{end}}

-- Figures for status and metrics
-- ==============================

-- Running sums, spread over a few rows.
CREATE TABLE totals (
    shard        integer PRIMARY KEY,
    objects      bigint  NOT NULL,
    stored_bytes bigint  NOT NULL,
    live_bytes   bigint  NOT NULL,
    dead_bytes   bigint  NOT NULL,
    delayed      bigint  NOT NULL
) {{.Churn 10}};

-- How many rows the swept tables have, at no cost to read. SQLite keeps no such
-- statistic, so there triggers count them.
{{- define "counted"}}
INSERT INTO row_estimates VALUES ('{{.}}', 0);
CREATE TRIGGER {{.}}_grew AFTER INSERT ON {{.}} BEGIN UPDATE row_estimates SET estimate = estimate + 1 WHERE name = '{{.}}'; END;
CREATE TRIGGER {{.}}_shrank AFTER DELETE ON {{.}} BEGIN UPDATE row_estimates SET estimate = estimate - 1 WHERE name = '{{.}}'; END;
{{end}}
{{if .Postgres}}
CREATE VIEW row_estimates AS
SELECT relname::text AS name, greatest(reltuples, 0)::bigint AS estimate FROM pg_class
WHERE oid IN ('dedupe_ids'::regclass, 'producers'::regclass, 'offsets'::regclass, 'brokers'::regclass);
{{else}}
CREATE TABLE row_estimates (name text PRIMARY KEY, estimate bigint NOT NULL) WITHOUT ROWID;
{{template "counted" "dedupe_ids"}}
{{template "counted" "producers"}}
{{template "counted" "offsets"}}
{{template "counted" "brokers"}}
{{end}}
