// Package postgres moves changes between Kafka and PostgreSQL exactly once. It uses
// pgx v5, and needs PostgreSQL 13 or later. [Migrate] creates its tables.
//
// # From Kafka to PostgreSQL
//
// [Handle] and [HandleBatch] make handlers for package consumer that get a transaction.
// What they write in it is committed once for each record, however often Kafka delivers it.
//
// # From PostgreSQL to Kafka
//
// [Send] and [Delete] put a record in a table, the outbox, as part of a handler's
// transaction or your own. [Relay] publishes each committed record exactly once, as a
// read-committed reader sees it. Every instance may run it.
//
// An entity's records keep the order in which their transactions committed, provided
// that each transaction locks the entity's row before it sends, as an UPDATE does.
package postgres
