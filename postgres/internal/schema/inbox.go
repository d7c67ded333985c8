package schema

// Inbox has a marker for each record that has taken effect and could still come again.
//
// IDs are random, since a restored database would give a serial one to another
// partition. There is no foreign key, which would lock a partition's row in every call.
var Inbox = Part{Name: "inbox", steps: []string{`
CREATE TABLE IF NOT EXISTS {inbox_logs} (
    id           bigint PRIMARY KEY,
    created_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    group_name   text NOT NULL,
    topic        text NOT NULL,
    partition    integer NOT NULL,
    cluster_id   text,
    topic_id     uuid,
    rewind       bigint NOT NULL,
    floor_epoch  integer NOT NULL DEFAULT -1,
    floor_offset bigint NOT NULL DEFAULT 0,
    UNIQUE (group_name, topic, partition, id)
);

CREATE TABLE IF NOT EXISTS {inbox} (
    log           bigint,
    epoch         integer,
    record_offset bigint,
    PRIMARY KEY (log, epoch, record_offset)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);

CREATE TABLE IF NOT EXISTS {inbox_share} (
    group_id      bigint,
    record_offset bigint,
    digest        bytea,
    expires_at    timestamptz NOT NULL,
    PRIMARY KEY (group_id, record_offset, digest)
);

CREATE INDEX IF NOT EXISTS [inbox_share_expiry] ON {inbox_share} (group_id, expires_at);
`}}
