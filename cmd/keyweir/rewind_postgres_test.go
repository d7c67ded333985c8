package main

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/internal/dev/testpostgres"
	"github.com/keyweir/keyweir/postgres"
)

func TestMembersKeepARewindsNumber(t *testing.T) {
	s := newScene(t, 3, func(i int) int { return i })
	s.expect(consumer.Config{}, 0, 1, 2)
	s.run(0, "rewind", s.group, "--to", "1")
	number := s.progress().Notes.Rewind
	s.expect(consumer.Config{}, 1, 2)
	if kept := s.progress().Notes.Rewind; number == 0 || kept != number {
		t.Errorf("the rewind's number was %d, and is %d after a commit", number, kept)
	}
}

func TestRewindLetsAPostgresHandlersRecordsTakeEffectAgain(t *testing.T) {
	db := testpostgres.New(t)
	s := newScene(t, 5, func(i int) int { return i })
	if err := postgres.Migrate(testkafka.Context(t), db.Pool); err != nil {
		t.Fatal(err)
	}
	db.Exec(`CREATE TABLE effects (at bigint)`)
	record := func(ctx context.Context, tx pgx.Tx, m message) error {
		_, err := tx.Exec(ctx, `INSERT INTO effects VALUES ($1)`, m.Offset)
		return err
	}
	runToTheEnd := func() {
		c, err := consumer.New(consumer.Config{Cluster: s.Cluster.Cluster, Group: s.group}, postgres.Handle(db.Pool, keyweir.RawTopic(s.topic), record))
		if err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(testkafka.Context(t))
		defer stop()
		ended := make(chan error, 1)
		go func() { ended <- c.Run(ctx) }()
		testkafka.Eventually(t, "the last commit", func() bool {
			commits, _ := s.Admin.FetchOffsets(ctx, s.group)
			return commits[s.topic][0].At == 5
		})
		stop()
		if err := <-ended; err != nil {
			t.Fatal(err)
		}
	}
	runToTheEnd()
	s.run(0, "rewind", s.group, "--to", "3")
	runToTheEnd()
	if all, late := db.Int(`SELECT count(*) FROM effects`), db.Int(`SELECT count(*) FROM effects WHERE at >= 3`); all != 7 || late != 4 {
		t.Errorf("%d effects, %d of them from offset 3 on; want 7 and 4", all, late)
	}
}
