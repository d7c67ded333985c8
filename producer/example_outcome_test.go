package producer_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/keyweir/keyweir/producer"
)

// Wait gives one record's outcome, and unblocks its key if that is a failure.
func ExampleDelivery_Wait() {
	client, stop := connect()
	defer stop()
	ctx, events := context.Background(), producer.For(client, Events)

	delivery := events.SendAsync(ctx, Event{"u-17", "UPLOADED"}, producer.WithHeader("audio", make([]byte, 2<<20)))
	err := delivery.Wait(ctx)
	fmt.Println("too large:", errors.Is(err, producer.ErrTooLarge))
	if errors.Is(err, producer.ErrNotWritten) { // after ErrUnknown, sending again could repeat it
		fmt.Println("sent again:", events.Send(ctx, Event{"u-17", "UPLOADED"}))
	}
	// Output:
	// too large: true
	// sent again: <nil>
}
