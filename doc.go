// Package keyweir holds the words that producers and consumers share: a [Topic],
// its [Codec] and the [Cluster] it lives on.
//
// keyweir is a Kafka library for services, built on franz-go. You say once what
// a topic's records are about, and write a plain handler. keyweir keeps each
// entity's records in order, runs different entities in parallel far beyond the
// partition count, and hands partitions over without losing or repeating work.
//
// # Declare a topic
//
// An entity is the thing whose records must stay in order: the upload, not the
// user who made it. Its ID is the record's key.
//
//	type UploadID string
//
//	type Event struct {
//		Upload UploadID `json:"uploadId"`
//		Stage  string   `json:"stage"`
//	}
//
//	var (
//		Upload = keying.String[UploadID]("upload")
//		Events = keyweir.NewTopic("upload.events", Upload, func(e Event) UploadID { return e.Upload })
//	)
//
// Values are JSON unless [Topic.WithCodec] says otherwise. Someone else's topic
// is declared with [ExternalTopic] or [RawTopic], and may be in Kafka Connect's
// envelope.
//
// # Send
//
// No call takes a key, so none can take the wrong one.
//
//	client, err := producer.New(producer.Config{Cluster: cluster})
//	err = producer.For(client, Events).Send(ctx, Event{Upload: "u-17", Stage: "UPLOADED"})
//	err = client.Close(ctx)
//
// # Handle
//
//	c, err := consumer.New(consumer.Config{Cluster: cluster, Group: "transcoder"},
//		consumer.Handle(Events, func(ctx context.Context, m consumer.Message[UploadID, Event]) error {
//			return transcode(ctx, m.Value) // nil: done. An error: try again.
//		}))
//	err = c.Run(ctx) // cancel ctx to drain, commit and leave
//
// A crash repeats the work since the last commit. What a handler emits, or writes to
// PostgreSQL, can still happen exactly once.
//
// # Packages
//
//   - [github.com/keyweir/keyweir/keying]: entities, partitioners and skew analysis.
//   - [github.com/keyweir/keyweir/producer]: typed sending.
//   - [github.com/keyweir/keyweir/consumer]: handlers, retries, dead letters, batches and health.
//   - [github.com/keyweir/keyweir/rebalance]: a consumer group's settings and hooks.
//   - [github.com/keyweir/keyweir/share]: a share group's settings.
//   - [github.com/keyweir/keyweir/debezium]: Debezium's change events.
//   - [github.com/keyweir/keyweir/postgres]: exactly once into and out of PostgreSQL.
//   - [github.com/keyweir/keyweir/table]: a compacted topic as a map.
//   - [github.com/keyweir/keyweir/statuspage]: a consumer's state as a web page.
//   - [github.com/keyweir/keyweir/keyweirtest]: tests for your service, with no Docker.
//   - The packages under codec: Protobuf, Avro and Schema Registry.
//
// The repository's docs folder has the promises with their limits, and the rest
// of the manual.
package keyweir
