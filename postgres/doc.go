// Package postgres lets a service change its PostgreSQL database and write to Kafka,
// so that both happen or neither does. It uses pgx v5, and needs PostgreSQL 13 or later.
//
// # From PostgreSQL to Kafka
//
// [Migrate] creates the tables. [Send] and [Delete] put a record in one of them, the
// outbox, as part of your own transaction. [Relay] publishes each committed record
// exactly once, as a read-committed reader sees it. Every instance may run all three.
//
// An entity's records keep the order in which their transactions committed, provided
// that each transaction locks the entity's row before it sends, as an UPDATE does.
package postgres
