-- Keeps a release 1 broker that is still running from using a PostgreSQL database at
-- format level 2. It checks the schema's version only when it starts.

{{.LockTables `cluster, counters, brokers, job_pauses, users, user_list, rescans, topics, policies, groups, logs, offsets, extents,
    dedupe_ids, producers, delayed, objects, purges, releases, dropped_topics, restores, epoch_starts, totals`}}

-- It names this column wherever it reads a log, so it can serve no record.
ALTER TABLE logs DROP COLUMN rest_until;

CREATE FUNCTION refuse_release_1() RETURNS trigger LANGUAGE plpgsql AS
'BEGIN RAISE EXCEPTION ''the cluster is at format level 2, which this brokers release cant use: upgrade Ebb''; END';

-- Every transaction of Ebb turns enable_seqscan off, and those of later releases also
-- set ebb.format_level. So an operator's own statements pass.
{{- define "fence"}}
CREATE TRIGGER refuse_release_1 BEFORE INSERT OR UPDATE OR DELETE ON {{.}} FOR EACH STATEMENT
WHEN (coalesce(current_setting('ebb.format_level', true), '') = '' AND current_setting('enable_seqscan') = 'off')
EXECUTE FUNCTION refuse_release_1();
{{- end}}
{{template "fence" "cluster"}}
{{template "fence" "counters"}}
{{template "fence" "brokers"}}
{{template "fence" "job_pauses"}}
{{template "fence" "users"}}
{{template "fence" "user_list"}}
{{template "fence" "rescans"}}
{{template "fence" "topics"}}
{{template "fence" "policies"}}
{{template "fence" "groups"}}
{{template "fence" "logs"}}
{{template "fence" "offsets"}}
{{template "fence" "extents"}}
{{template "fence" "dedupe_ids"}}
{{template "fence" "producers"}}
{{template "fence" "delayed"}}
{{template "fence" "objects"}}
{{template "fence" "purges"}}
{{template "fence" "releases"}}
{{template "fence" "dropped_topics"}}
{{template "fence" "restores"}}
{{template "fence" "epoch_starts"}}
{{template "fence" "totals"}}
