package statuspage

import (
	"strings"
	"testing"

	"github.com/keyweir/keyweir/consumer"
)

func TestHeadlineSaysWhyAWorkingMemberGetsLittleDone(t *testing.T) {
	for want, status := range map[string]consumer.Status{
		"Every call for orders is failing": {Topics: []consumer.TopicStatus{{Name: "carts"}, {Name: "orders", Outage: true}}},
		"one record at a time":             {OneAtATime: true},
		"Keys that are waiting: 3":         {},
	} {
		status.State = consumer.StateWorking
		if got := explain(status, 3); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}
