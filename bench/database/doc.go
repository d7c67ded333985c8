// Package database has benchmarks that compare package postgres with Watermill's
// forwarder and with a sarama consumer group. They skip without a PostgreSQL server.
// docs/performance.md has the figures and the commands.
package database
