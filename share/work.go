package share

import "context"

// Work is what a [Member] gives its records to.
type Work interface {
	// Capacity returns how many of the topic's records could be running now,
	// and whether they are waiting out a dependency's outage.
	Capacity(topic string) (records int, outage bool)

	// Add takes a record. It must not block, and is called from several goroutines.
	Add(d *Delivery)

	// Rescue puts a record that gets no further call somewhere safe; the delivery's
	// Reason says why. It is called until it returns nil, and then the record is
	// accepted.
	//
	// If the reason is [ErrLastDelivery] or [ErrEndsProcess] the record may be healthy,
	// and a Work with no safe place can return the reason. In the first case it is given
	// the record to run. In the second the record waits in the group's own topic, and
	// each member that fetches it calls Rescue again.
	Rescue(ctx context.Context, d *Delivery) error

	// Drain starts nothing more and waits for what is running. When ctx ends it
	// cancels that with ctx's cause, and returns how many calls it cancelled.
	Drain(ctx context.Context) (cancelled int)
}
