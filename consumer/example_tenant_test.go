package consumer_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/keyweir/keyweir/consumer"
)

// The only worker goes on with another upload while u-17 waits, and u-17 keeps its order.
func ExampleDefer() {
	cluster, shutDown := embeddedCluster(Event{"u-17", "SCHEDULED"}, Event{"u-17", "PUBLISHED"}, Event{"u-18", "PUBLISHED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	othersDone := false
	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "publisher", Concurrency: 1},
		consumer.Handle(Events, func(_ context.Context, m EventMessage) error {
			if m.Value.Stage == "SCHEDULED" && !othersDone {
				return consumer.Defer(10 * time.Millisecond) // or Defer(time.Until(a time in the record))
			}
			fmt.Println(m.Key, m.Value.Stage, "attempt", m.Attempt)
			if othersDone = true; m.Key == "u-17" && m.Value.Stage == "PUBLISHED" {
				stop()
			}
			return nil
		}))
	// Output:
	// u-18 PUBLISHED attempt 1
	// u-17 SCHEDULED attempt 1
	// u-17 PUBLISHED attempt 1
}

// Each user gets one call at a time, so Ana's upload does not wait for the studio's.
func ExampleHandler_WithTenantLimits() {
	cluster, shutDown := embeddedCluster(Event{"studio/1", "UPLOADED"}, Event{"studio/2", "UPLOADED"}, Event{"ana/1", "UPLOADED"})
	defer shutDown()
	ctx, stop := context.WithCancel(context.Background())

	byUser := Events.WithTenant(func(id UploadID, _ Event) string {
		user, _, _ := strings.Cut(string(id), "/")
		return user
	})
	anaIsDone := make(chan struct{})
	runConsumer(ctx, consumer.Config{Cluster: cluster, Group: "transcoder", Concurrency: 2},
		consumer.Handle(byUser, func(_ context.Context, m EventMessage) error {
			if m.Key != "ana/1" {
				<-anaIsDone // the studio's recordings take long
			}
			switch fmt.Println("transcoded", m.Key); m.Key {
			case "ana/1":
				close(anaIsDone)
			case "studio/2":
				stop()
			}
			return nil
		}).WithTenantLimits(consumer.TenantLimits{Concurrency: 1}))
	// Output:
	// transcoded ana/1
	// transcoded studio/1
	// transcoded studio/2
}
