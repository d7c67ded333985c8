package rebalance_test

import (
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

func TestMain(m *testing.M) {
	testkafka.RunManyAtOnce()
	goleak.VerifyTestMain(m)
}

func TestBadOptionsNameTheField(t *testing.T) {
	type options = rebalance.Options
	cluster := testkafka.New(t).Cluster
	for field, mistake := range map[string]func(*options){
		"Group":        func(o *options) { o.Group = "" },
		"topics":       func(o *options) { o.Topics = nil },
		"topic":        func(o *options) { o.Topics = []string{""} },
		"DrainTimeout": func(o *options) { o.DrainTimeout, o.Config.DrainTimeout = -time.Second, time.Second },
		"FetchBytes":   func(o *options) { o.FetchBytes = -1 },
		"From":         func(o *options) { o.Latest, o.From = true, time.Now() },
	} {
		opts := options{Cluster: cluster, Group: "g", Topics: []string{"t"}}
		mistake(&opts)
		if _, err := rebalance.NewMember(opts); err == nil || !strings.Contains(strings.ToLower(err.Error()), strings.ToLower(field)) {
			t.Errorf("a mistake in %s: got %v", field, err)
		}
	}
}

func TestStrategiesHaveTheNamesThatOtherClientsUse(t *testing.T) {
	for strategy, want := range map[rebalance.Strategy]string{
		rebalance.CooperativeSticky: "cooperative-sticky", rebalance.Sticky: "sticky", rebalance.Range: "range", rebalance.RoundRobin: "roundrobin",
	} {
		if got := strategy.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
