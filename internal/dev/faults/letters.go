package faults

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir/internal/deadletter"
)

// parseLetter leaves what it cannot read at -1, which is no record's place.
func parseLetter(r *kgo.Record) Letter {
	l := Letter{Place: Place{-1, -1}, At: r.Timestamp}
	for _, h := range r.Headers {
		text := string(h.Value)
		n, err := strconv.ParseInt(text, 10, 64)
		switch {
		case h.Key == deadletter.PartitionHeader && err == nil:
			l.Partition = int32(n)
		case h.Key == deadletter.OffsetHeader && err == nil:
			l.Offset = n
		case h.Key == deadletter.MessageHeader:
			// A share group's last delivery makes a letter without a call.
			_, _ = fmt.Sscanf(text[max(0, strings.Index(text, "call ")):], callFormat, &l.Call.Number, &l.Call.Member)
		}
	}
	return l
}
