package output

import (
	"testing"
	"time"
)

func TestRoomFollowsTheLinkAndNotTheBrokersDelay(t *testing.T) {
	const most, perSecond = 16 << 20, 200 << 10
	for _, c := range []struct {
		name           string
		bytesPerSecond int64
		delay          time.Duration // of each request
		from           int64
		least, largest int64
	}{
		{"quick brokers after a stall", 1 << 30, time.Millisecond, leastRoom, most, most},
		{"slow brokers", 1 << 30, 2 * time.Second, most, most, most},
		{"slow brokers after a stall", 1 << 30, 2 * time.Second, leastRoom, most, most},
		{"a slow link", perSecond, time.Millisecond, 15 * perSecond, perSecond, 5 * perSecond},
		{"a slow link after a stall", perSecond, time.Millisecond, leastRoom, perSecond, 5 * perSecond},
		{"a slow link to slow brokers", perSecond, time.Second, leastRoom, perSecond, 6 * perSecond},
	} {
		t.Run(c.name, func(t *testing.T) {
			var transactions Transactions
			transactions.room.Store(c.from)
			room := c.from
			for range 20 { // behind a backlog, each takes half of the room
				outputs := []*Records{{count: int(room / 2 / perRecord)}}
				sending := time.Duration(totalSize(outputs)) * time.Second / time.Duration(c.bytesPerSecond)
				transactions.adaptRoom(outputs, c.delay+sending, 3*c.delay)
				room = min(transactions.Room(), most)
			}
			if room < c.least || room > c.largest {
				t.Errorf("the room is %d bytes, want %d to %d", room, c.least, c.largest)
			}
		})
	}
}
