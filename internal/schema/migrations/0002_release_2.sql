-- Schema version 2. Release 1 can run on it.

-- Who writes the objects: Ebb's brokers, or a program that uses package controlplane.
ALTER TABLE cluster ADD COLUMN kind text NOT NULL DEFAULT 'broker';

-- The newest schema that the broker's release knows.
ALTER TABLE brokers ADD COLUMN schema_version integer NOT NULL DEFAULT 1;

-- The last offset that was beyond the log's end when it was committed. While
-- next_offset equals it, the group counts as having read nothing.
ALTER TABLE offsets ADD COLUMN beyond_end bigint;

UPDATE offsets SET beyond_end = next_offset
WHERE EXISTS (SELECT 1 FROM policies WHERE name = 'retention.consumed.enable')
  AND next_offset > (SELECT end_offset FROM logs WHERE logs.id = log_id);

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
