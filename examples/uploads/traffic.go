package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/keyweir/keyweir/examples/internal/demo"
)

// The stages of an upload, in order, and how long each takes to handle.
var (
	stages = []string{"UPLOADED", "CONVERTING", "COMPLETED"}
	costs  = []time.Duration{3 * time.Millisecond, 15 * time.Millisecond, 3 * time.Millisecond}
)

// process stands in for calls to storage, a transcoder and a database.
func process(ctx context.Context, e Event) error {
	return demo.Sleep(ctx, costs[slices.Index(stages, e.Stage)])
}

// In each round, a studio that is importing its archive uploads heavyUploads
// recordings, and every other user uploads lightUploads.
const heavyUploads, lightUploads = 100, 3

var lightUsers = []UserID{"ana", "ben", "chloe", "dev", "emma", "femi", "gus", "hana"}

// burst is the traffic: some rounds of uploads, mixed and evenly spread over a time.
type burst struct {
	rounds int
	over   time.Duration
}

// uploaders returns who makes each upload, in an order that is always the same.
func (b burst) uploaders() []UserID {
	users := slices.Concat(slices.Repeat([]UserID{"studio"}, b.rounds*heavyUploads), slices.Repeat(lightUsers, b.rounds*lightUploads))
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(users), func(i, j int) { users[i], users[j] = users[j], users[i] })
	return users
}

// play sends each upload's stages back to back, which is the hardest case for order.
func (b burst) play(ctx context.Context, send func(Event)) error {
	users := b.uploaders()
	return demo.Pace(ctx, len(users), b.over/time.Duration(len(users)), func(i int) {
		for _, stage := range stages {
			send(Event{Upload: UploadID(fmt.Sprint("upload-", i)), User: users[i], Stage: stage})
		}
	})
}
