-- Schema version 2. Release 1 can run on it until the format level is raised.

{{.LockTables "cluster, brokers, users, groups, logs, offsets, extents, producers, objects, purges, releases, restores, totals"}}

-- Who writes the objects: Ebb's brokers, or a program that uses package controlplane.
ALTER TABLE cluster ADD COLUMN kind text NOT NULL DEFAULT 'broker';

-- At level 1 brokers store only what release 1 can use.
ALTER TABLE cluster ADD COLUMN format_level integer NOT NULL DEFAULT 1;

-- The newest schema that the broker's release knows.
ALTER TABLE brokers ADD COLUMN schema_version integer NOT NULL DEFAULT 1;

-- This takes the place of rest_until, so that an upgrade can drop a column without
-- which release 1 can read no log.
ALTER TABLE logs ADD COLUMN not_before bigint NOT NULL DEFAULT 0;

-- When bytes of the log last became unreadable, or 0.
ALTER TABLE logs ADD COLUMN unreadable_at bigint NOT NULL DEFAULT 0;

-- The last offset that was beyond the log's end when it was committed. While
-- next_offset equals it, the group counts as having read nothing.
ALTER TABLE offsets ADD COLUMN beyond_end bigint;

UPDATE offsets SET beyond_end = next_offset
WHERE EXISTS (SELECT 1 FROM policies WHERE name = 'retention.consumed.enable')
  AND next_offset > (SELECT end_offset FROM logs WHERE logs.id = log_id);

-- Under an old snapshot a row's versions fill its page, and each move to another has a unique
-- index visit them all. More room in a page makes moves rarer.
{{if .Postgres}}
ALTER TABLE logs SET (fillfactor = 10);
ALTER TABLE producers SET (fillfactor = 20);
{{end}}

-- The marker object
-- =================

-- A random value for each recent write of the marker.
CREATE TABLE marker_tokens (
    generation bigint  PRIMARY KEY,
    token      text    NOT NULL UNIQUE,
    issued_at  bigint  NOT NULL,
    closed     boolean NOT NULL -- whether no broker was left
) {{.Churn 100}};

-- 1 while a broker waits to see a new token in the marker.
INSERT INTO counters VALUES ('token_wanted', 0);

-- Failovers
-- =========

-- The PostgreSQL timeline on which the leader epoch is in use. A failover has a
-- row in restores too, as it begins an epoch in the same way.
CREATE TABLE timeline (
    singleton    integer PRIMARY KEY CHECK (singleton = 1),
    name         text    NOT NULL,
    epoch        integer NOT NULL, -- if the cluster's differs, release 1 has restored the database
    first_object bigint  NOT NULL  -- no lower id was given out on it
);

-- The ids of objects whose rows a failover may have lost.
CREATE TABLE lost_uploads (
    singleton integer PRIMARY KEY CHECK (singleton = 1),
    first_id  bigint  NOT NULL,
    last_id   bigint  NOT NULL,
    due_at    bigint  NOT NULL -- when to list the store for them
);

-- Jobs
-- ====

-- The place in its schedule, the lease and the cursor of a job that runs once for
-- the whole cluster.
CREATE TABLE singletons (
    name  text      PRIMARY KEY,
    state {{.Blob}} NOT NULL -- in the scheduler's own format
) {{.Churn 20}};

-- Rewriting and erasure
-- =====================

-- A rewrite has written its batches. This and the next come first, to fill what would be padding.
ALTER TABLE extents ADD COLUMN merged boolean NOT NULL DEFAULT false;

-- Empty, unless the extent is a control record that has no bytes in an object yet.
ALTER TABLE extents ADD COLUMN control {{.Blob}} NOT NULL DEFAULT '';

-- The positions that the extent covers in its log, less its size: what rewrites
-- have left out. It fits in the padding at the end of a row.
ALTER TABLE extents ADD COLUMN removed integer NOT NULL DEFAULT 0;

-- When the merger is to look at an object for its small extents.
ALTER TABLE objects ADD COLUMN merge_tier integer NOT NULL DEFAULT 0;
ALTER TABLE objects ADD COLUMN merge_at bigint;

-- These are null unless the object has bytes that no record refers to. The merger
-- looks at it at reclaim_at, and from erase_at on rewrites it whatever that costs.
ALTER TABLE objects ADD COLUMN reclaim_at bigint;
ALTER TABLE objects ADD COLUMN erase_at bigint;
ALTER TABLE objects ADD COLUMN erase_by bigint;

-- It is from before the upgrade, and only its footer can tell whether it has such bytes.
ALTER TABLE objects ADD COLUMN unverified boolean NOT NULL DEFAULT false;

-- The end of the last rewrite's lease.
ALTER TABLE objects ADD COLUMN leased_until bigint NOT NULL DEFAULT 0;

-- Records have moved out of it, so it stays until the marker's generation is above this.
ALTER TABLE objects ADD COLUMN moved_at_generation bigint NOT NULL DEFAULT -1;

-- It was uploaded twice, and the slower upload may finish until then. A delete that
-- begins earlier is followed by another.
ALTER TABLE objects ADD COLUMN delete_again_at bigint;

CREATE INDEX objects_by_merge_at ON objects (merge_tier, merge_at, id) WHERE merge_at IS NOT NULL;

CREATE INDEX objects_by_reclaim_at ON objects (reclaim_at) WHERE reclaim_at IS NOT NULL;

CREATE INDEX objects_by_erase_by ON objects (erase_by) WHERE erase_by IS NOT NULL;

-- The erasure deadline of the bytes that go. A release has none if it is a delivery's.
ALTER TABLE purges ADD COLUMN erase_by bigint;
ALTER TABLE releases ADD COLUMN erase_by bigint;

-- The records have moved to another object.
ALTER TABLE releases ADD COLUMN moved boolean NOT NULL DEFAULT false;

-- Until then a swap can still turn these references into extents and delayed records.
ALTER TABLE releases ADD COLUMN held_until bigint NOT NULL DEFAULT 0;

-- The keys of the extents and delayed records that one transaction put in an
-- object, packed. Some of them may have gone since.
CREATE TABLE manifests (
    object_id bigint    NOT NULL,
    part      bigint    NOT NULL, -- random
    entries   integer   NOT NULL,
    packed    {{.Blob}} NOT NULL,
    PRIMARY KEY (object_id, part)
) {{.Churn 100}} {{.Clustered}};

-- How far the objects from before the upgrade have got their manifests.
CREATE TABLE backfill (
    singleton    integer PRIMARY KEY CHECK (singleton = 1),
    last_delayed bigint  NOT NULL,
    last_object  bigint  NOT NULL,
    end_object   bigint  NOT NULL,
    erase_by     bigint  NOT NULL
) {{.Churn 10}};

CREATE TABLE backfill_logs (
    log_id      integer PRIMARY KEY,
    next_offset bigint  NOT NULL,
    end_offset  bigint  NOT NULL,
    appended_at bigint  NOT NULL -- of the last extent that was read
) {{.Churn 70}};

CREATE INDEX backfill_logs_by_appended_at ON backfill_logs (appended_at, log_id);

-- erase_by is a deadline that the merger has yet to give all unreadable bytes, as a
-- policy has shortened it. erasure_from is the time of that change, or of the upgrade.
INSERT INTO counters VALUES ('erase_by', 9223372036854775807), ('erasure_from', 0);

-- The latest deleted topics, to tell by when their bytes are gone.
CREATE TABLE deleted_topics (
    id         {{.Serial64}},
    name       text   NOT NULL,
    deleted_at bigint NOT NULL,
    erase_ms   bigint NOT NULL
);

-- Consumer groups
-- ===============

-- Whether the group uses the consumer protocol (KIP-848). Only at format level 2.
ALTER TABLE groups ADD COLUMN consumer_protocol boolean NOT NULL DEFAULT false;

-- The members of such a group.
CREATE TABLE group_members (
    group_id bigint    NOT NULL,
    number   bigint    NOT NULL,
    state    {{.Blob}} NOT NULL, -- in the coordinator's own format
    PRIMARY KEY (group_id, number)
) {{.Churn 70}};

-- Compaction
-- ==========

-- Offsets below compacted_to may have no record. The version is that of the last
-- compaction that changed the log, and comes from the counter.
ALTER TABLE logs ADD COLUMN compacted_to bigint NOT NULL DEFAULT 0;
ALTER TABLE logs ADD COLUMN compaction_version bigint NOT NULL DEFAULT 0;
INSERT INTO counters VALUES ('compaction_version', 0);

-- That counter as a failover found it. It is null for a restore.
ALTER TABLE restores ADD COLUMN compaction_version bigint;

-- The compactor's queue, with a row for each log that has had records under its policy.
CREATE TABLE compactions (
    log_id       integer PRIMARY KEY,
    due_at       bigint  NOT NULL,
    leased_until bigint  NOT NULL DEFAULT 0,
    changes      bigint  NOT NULL DEFAULT 0, -- counts all but those of due_at by the compactor
    failed_at    bigint  NOT NULL DEFAULT 0,
    failure      text    NOT NULL DEFAULT '',
    state        {{.Blob}}
) {{.Churn 50}};

CREATE INDEX compactions_by_due_at ON compactions (due_at);

CREATE INDEX compactions_with_failures ON compactions (log_id) WHERE failure <> '';

-- Transactions
-- ============

-- The first offset of the log's oldest open transaction.
ALTER TABLE logs ADD COLUMN open_from bigint NOT NULL DEFAULT 9223372036854775807;

-- The offset after its last aborted range.
ALTER TABLE logs ADD COLUMN aborted_to bigint NOT NULL DEFAULT 0;

-- Its last run of control records.
ALTER TABLE logs ADD COLUMN controls_from bigint NOT NULL DEFAULT 0;
ALTER TABLE logs ADD COLUMN controls_to bigint NOT NULL DEFAULT 0;

-- A transactional id. Its producer can go on only in the leader epoch in which it began.
CREATE TABLE transactions (
    name           text    PRIMARY KEY,
    producer_id    bigint  NOT NULL DEFAULT -1,
    previous_id    bigint  NOT NULL DEFAULT -1,
    started_at     bigint  NOT NULL DEFAULT -1,
    idle_since     bigint  NOT NULL DEFAULT 0, -- never, exactly while a transaction is open
    epoch          integer NOT NULL DEFAULT -1,
    previous_epoch integer NOT NULL DEFAULT -1,
    leader_epoch   integer NOT NULL DEFAULT -1,
    timeout_ms     integer NOT NULL DEFAULT 0,
    entries        integer NOT NULL DEFAULT 0, -- its rows in the next two tables
    state          text    NOT NULL DEFAULT 'Empty'
) {{.Churn 50}};

CREATE INDEX transactions_by_idle_since ON transactions (idle_since);

-- A partition of an open transaction. first_offset is never until it has a record there.
CREATE TABLE transaction_logs (
    producer_id  bigint  NOT NULL,
    first_offset bigint  NOT NULL,
    log_id       integer NOT NULL,
    PRIMARY KEY (producer_id, log_id)
) {{.Churn 70}} {{.Clustered}};

CREATE INDEX transaction_logs_by_log ON transaction_logs (log_id, first_offset);

-- An offset that an open transaction is to commit.
CREATE TABLE transaction_offsets (
    producer_id  bigint    NOT NULL,
    group_id     bigint    NOT NULL,
    next_offset  bigint    NOT NULL,
    log_id       integer   NOT NULL,
    topic_id     integer   NOT NULL,
    leader_epoch integer   NOT NULL,
    metadata     {{.Blob}} NOT NULL,
    PRIMARY KEY (producer_id, group_id, log_id)
) {{.Churn 70}} {{.Clustered}};

CREATE INDEX transaction_offsets_by_group ON transaction_offsets (group_id);

-- A transaction's aborted records in a log. last_offset is that of its control record, and no
-- range that ends later begins below stable_offset.
CREATE TABLE aborted_ranges (
    last_offset   bigint  NOT NULL,
    first_offset  bigint  NOT NULL,
    stable_offset bigint  NOT NULL,
    producer_id   bigint  NOT NULL,
    log_id        integer NOT NULL,
    PRIMARY KEY (log_id, last_offset)
) {{.Churn 100}} {{.Clustered}};

{{if .Postgres}}
CREATE OR REPLACE VIEW row_estimates AS
SELECT relname::text AS name, greatest(reltuples, 0)::bigint AS estimate FROM pg_class
WHERE oid IN ('dedupe_ids'::regclass, 'producers'::regclass, 'offsets'::regclass, 'brokers'::regclass, 'transactions'::regclass);
{{else}}
INSERT INTO row_estimates VALUES ('transactions', 0);
CREATE TRIGGER transactions_grew AFTER INSERT ON transactions BEGIN UPDATE row_estimates SET estimate = estimate + 1 WHERE name = 'transactions'; END;
CREATE TRIGGER transactions_shrank AFTER DELETE ON transactions BEGIN UPDATE row_estimates SET estimate = estimate - 1 WHERE name = 'transactions'; END;
{{end}}

-- Access
-- ======

-- The addresses of a broker's further listeners, as a URL's query by name.
ALTER TABLE brokers ADD COLUMN listeners text NOT NULL DEFAULT '';

-- A certificate or a token with the user's name has its role.
ALTER TABLE users ADD COLUMN is_external boolean NOT NULL DEFAULT false;

-- With no iterations here, SHA-512 has the salt and the iterations of SHA-256. A mechanism
-- whose keys are empty can't be used.
ALTER TABLE users ADD COLUMN sha512_salt {{.Blob}} NOT NULL DEFAULT '';
ALTER TABLE users ADD COLUMN sha512_iterations integer NOT NULL DEFAULT 0;

-- The numbers are those of Kafka's protocol. A change here or in quotas locks user_list first.
CREATE TABLE acls (
    principal     text    NOT NULL,
    host          text    NOT NULL,
    resource_type integer NOT NULL,
    pattern_type  integer NOT NULL,
    name          text    NOT NULL,
    operation     integer NOT NULL,
    permission    integer NOT NULL,
    PRIMARY KEY (principal, host, resource_type, pattern_type, name, operation, permission)
) {{.Clustered}};

-- A scope is 0 if it plays no part, 1 for the default, and 2 for the name. A rate of 0 is no limit.
CREATE TABLE quotas (
    user_scope   integer NOT NULL,
    user_name    text    NOT NULL,
    client_scope integer NOT NULL,
    client_id    text    NOT NULL,
    produce_rate bigint  NOT NULL,
    fetch_rate   bigint  NOT NULL,
    PRIMARY KEY (user_scope, user_name, client_scope, client_id)
) {{.Clustered}};

-- Searches by time
-- ================

-- The greatest record time that the log has had, and had when the extent was appended. Both may leave
-- out the records below max_time_from, and at format level 1 those that release 1 writes.
ALTER TABLE logs ADD COLUMN max_time bigint NOT NULL DEFAULT -1;
ALTER TABLE logs ADD COLUMN max_time_from bigint NOT NULL DEFAULT 0;
ALTER TABLE extents ADD COLUMN running_max_time bigint NOT NULL DEFAULT 9223372036854775807;

-- Undo
-- ====

-- The log's first offset that an undo could bring back, or never. Rewrites and the purger take it for
-- the log's start. It is set in each log of a deleted topic that can come back.
ALTER TABLE logs ADD COLUMN undo_from bigint NOT NULL DEFAULT 9223372036854775807;

-- The sums of the partitions in undo_topics, and of the bytes in that table and undo_trims.
ALTER TABLE cluster ADD COLUMN undo_partitions integer NOT NULL DEFAULT 0;
ALTER TABLE totals ADD COLUMN undo_bytes bigint NOT NULL DEFAULT 0;

INSERT INTO counters VALUES ('undos', 0);

-- The trims of a log whose wait ends at one time. That is rounded up, so a log has few rows.
CREATE TABLE undo_trims (
    ends_at     bigint  NOT NULL,
    from_offset bigint  NOT NULL,
    to_offset   bigint  NOT NULL,
    bytes       bigint  NOT NULL,
    erase_by    bigint  NOT NULL,
    log_id      integer NOT NULL,
    PRIMARY KEY (log_id, ends_at)
) {{.Churn 70}} {{.Clustered}};

CREATE INDEX undo_trims_by_end ON undo_trims (ends_at);

-- A deleted topic that can come back. Its policy, logs, offsets and dedupe ids are where they were.
CREATE TABLE undo_topics (
    id                 integer   PRIMARY KEY,
    uuid               {{.Blob}} NOT NULL UNIQUE,
    name               text      NOT NULL,
    partitions         integer   NOT NULL,
    replication_factor integer   NOT NULL,
    deleted_at         bigint    NOT NULL,
    ends_at            bigint    NOT NULL,
    bytes              bigint    NOT NULL,
    erase_by           bigint    NOT NULL
);

CREATE INDEX undo_topics_by_end ON undo_topics (ends_at);

CREATE INDEX undo_topics_by_name ON undo_topics (name);

-- A policy whose retention.undo.ms was shortened. No wait that it decides ends before the old one would have.
CREATE TABLE undo_holds (
    topic_id integer NOT NULL,
    prefix   text    NOT NULL,
    ends_at  bigint  NOT NULL,
    PRIMARY KEY (topic_id, prefix)
) {{.Clustered}};

-- Events
-- ======

-- A change that somebody asked for. The frequent kinds are numbered apart, so that they push out no other.
CREATE TABLE events (
    id          {{.Serial64}},
    happened_at bigint  NOT NULL,
    number      bigint  NOT NULL,
    frequent    integer NOT NULL,
    action      text    NOT NULL,
    subject     text    NOT NULL,
    name        text    NOT NULL,
    old_value   text    NOT NULL,
    new_value   text    NOT NULL,
    user_name   text    NOT NULL,
    remote      text    NOT NULL,
    client      text    NOT NULL
);

CREATE INDEX events_by_number ON events (frequent, number);
