package consumer

import (
	"fmt"
	"net/http"
	"slices"
)

// Liveness returns a probe that fails, with status 503, when a restart would
// help: a call is stuck, or Run has returned. An idle consumer passes, and so
// does one whose brokers or dependency are down. The body is the [State].
func (c *Consumer) Liveness() http.Handler { return c.probe(StateStuck, StateStopped) }

// Readiness returns a probe that passes when the consumer is in its group and
// able to work: idle, working or paused. The body is the [State].
func (c *Consumer) Readiness() http.Handler {
	return c.probe(StateStopped, StateStopping, StateStuck, StateDisconnected, StateUnavailable)
}

func (c *Consumer) probe(failing ...State) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		state := c.Status().State
		if slices.Contains(failing, state) {
			http.Error(w, string(state), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, state)
	})
}
