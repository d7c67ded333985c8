package schema

// Outbox has the rows that wait to be published, and the relay's state.
//
// The sequence must keep CACHE 1: with more, a later transaction can get a lower number.
// Every row is soon deleted, so autovacuum goes by their number and not by a share of the table.
// It must not truncate the table, which takes a lock that stops the writers.
var Outbox = Part{Name: "outbox", steps: []string{`
CREATE TABLE IF NOT EXISTS {outbox} (
    seq          bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME {outbox_seq} CACHE 1) PRIMARY KEY,
    id           uuid NOT NULL DEFAULT gen_random_uuid(),
    created_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    timestamp_ms bigint CHECK (timestamp_ms BETWEEN 0 AND 9000000000999),
    topic        text NOT NULL CHECK (octet_length(topic) BETWEEN 1 AND 249),
    partitioner  text NOT NULL DEFAULT 'java' CHECK (partitioner IN ('java', 'librdkafka', 'sarama')),
    key          bytea NOT NULL CHECK (octet_length(key) > 0),
    value        bytea,
    headers      bytea[] CHECK (cardinality(headers) % 2 = 0),
    size         integer NOT NULL CHECK (size >= 0)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);

CREATE TABLE IF NOT EXISTS {outbox_relay} (
    single         boolean PRIMARY KEY DEFAULT true CHECK (single),
    id             uuid NOT NULL DEFAULT gen_random_uuid(),
    receipt_offset bigint NOT NULL DEFAULT -1,
    owner          text,
    lease_until    timestamptz
);

INSERT INTO {outbox_relay} DEFAULT VALUES ON CONFLICT DO NOTHING;
`}}
