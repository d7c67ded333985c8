package statuspage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/guard"
)

const (
	mostRows  = 20  // of each list
	mostBars  = 16  // partitions of a topic with a row of their own
	longText  = 300 // bytes of a key or an error
	rateLimit = time.Minute
)

// report is the page's content, and its JSON.
type report struct {
	Time          time.Time   `json:"time"`
	State         string      `json:"state"`
	Cause         string      `json:"cause"`
	Running       int         `json:"running"`
	Concurrency   int         `json:"concurrency"`
	BufferedBytes int64       `json:"buffered_bytes"`
	WaitingKeys   int64       `json:"waiting_keys"`
	Topics        []topic     `json:"topics"`
	Errors        []errorRow  `json:"errors"`
	Waiting       []waiting   `json:"waiting"`
	Rebalances    []rebalance `json:"rebalances"`
}

type topic struct {
	Name        string      `json:"name"`
	Note        string      `json:"note,omitempty"`
	Lag         int64       `json:"lag"`
	Finished    counter     `json:"finished"`
	Retries     counter     `json:"retries"`
	DeadLetters counter     `json:"dead_letters"`
	Tenants     []tenant    `json:"tenants,omitempty"`
	Partitions  []partition `json:"partitions"`
}

type counter struct {
	Total     int64    `json:"total"`
	PerSecond *float64 `json:"per_second"` // since the last report; nil if there was none lately
}

type partition struct {
	Index       int32   `json:"index"`
	Lag         int64   `json:"lag"` // -1 if it is not known
	OldestAge   float64 `json:"oldest_age_seconds"`
	WaitingKeys int64   `json:"waiting_keys"`
	PausedBy    string  `json:"paused_by,omitempty"`
	Percent     int64   `json:"-"` // of the topic's largest lag
}

type tenant struct {
	Name        string `json:"name"`
	Keys        int64  `json:"keys"`
	Running     int    `json:"running"`
	Unavailable bool   `json:"unavailable"`
}

type errorRow struct {
	Topic string `json:"topic"`
	Error string `json:"error"`
	Keys  int64  `json:"keys"`
}

type waiting struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Key       string   `json:"key,omitempty"`
	Attempts  int      `json:"attempts"`
	Error     string   `json:"error"`
	Waited    float64  `json:"waited_seconds"`
	NextTry   *float64 `json:"next_try_seconds"` // nil if there will be none
}

type rebalance struct {
	Ago        float64 `json:"seconds_ago"`
	Took       float64 `json:"took_seconds"`
	Partitions int     `json:"partitions"`
	Cancelled  int     `json:"cancelled_calls"`
}

func newReport(c *consumer.Consumer, opts Options, last *report) *report {
	s := c.Status()
	r := &report{Time: time.Now(), State: string(s.State), Running: s.Running, Concurrency: s.Concurrency, BufferedBytes: s.BufferedBytes}
	before := map[string]topic{}
	var seconds float64
	if last != nil && r.Time.Sub(last.Time) < rateLimit {
		seconds = r.Time.Sub(last.Time).Seconds()
		for _, t := range last.Topics {
			before[t.Name] = t
		}
	}
	for _, t := range s.Topics {
		r.Topics = append(r.Topics, newTopic(t, s.Lag[t.Name], before[t.Name], seconds))
	}
	for _, cause := range c.WaitingCauses() {
		r.WaitingKeys += int64(cause.Keys)
		if len(r.Errors) < mostRows {
			r.Errors = append(r.Errors, errorRow{cause.Topic, opts.describe(cause.Err), int64(cause.Keys)})
		}
	}
	for _, w := range c.Waiting(mostRows) {
		row := waiting{w.Topic, w.Partition, w.Offset, "", w.Attempt, opts.describe(w.Err), r.Time.Sub(w.Since).Seconds(), nil}
		if opts.ShowKeysAndErrors {
			row.Key = text(string(w.Key))
		}
		if !w.Next.IsZero() {
			row.NextTry = new(max(0, w.Next.Sub(r.Time).Seconds()))
		}
		r.Waiting = append(r.Waiting, row)
	}
	for _, e := range slices.Backward(s.LastRebalances) {
		r.Rebalances = append(r.Rebalances, rebalance{r.Time.Sub(e.Ended).Seconds(), e.Took.Seconds(), e.Partitions, e.CancelledCalls})
	}
	r.Cause = explain(s, r.WaitingKeys)
	return r
}

func newTopic(t consumer.TopicStatus, sharedLag int64, before topic, seconds float64) topic {
	since := func(now int64, then counter) counter {
		if seconds == 0 {
			return counter{Total: now}
		}
		return counter{now, new(float64(max(0, now-then.Total)) / seconds)}
	}
	row := topic{
		Name: t.Name, Lag: sharedLag, Finished: since(t.Finished, before.Finished), Retries: since(t.Retries, before.Retries),
		DeadLetters: since(t.DeadLetters+t.Dropped, before.DeadLetters),
	}
	switch {
	case t.Paused:
		row.Note = "paused"
	case t.Unavailable:
		row.Note = "dependency unavailable"
	case t.Outage:
		row.Note = "outage: retries are paced"
	}
	for _, busy := range t.Tenants {
		row.Tenants = append(row.Tenants, tenant{text(busy.Name), int64(busy.Keys), busy.Running, busy.Unavailable})
	}
	largest := int64(1)
	for _, p := range t.Partitions {
		largest, row.Lag = max(largest, p.Lag), row.Lag+max(0, p.Lag)
	}
	for _, p := range t.Partitions {
		percent := (max(0, p.Lag)*100 + largest - 1) / largest
		row.Partitions = append(row.Partitions, partition{p.Index, p.Lag, p.OldestAge.Seconds(), int64(p.WaitingKeys), string(p.PausedBy), percent})
	}
	return row
}

// Furthest returns the partitions that get a row: all in order if they are few, and otherwise those furthest behind.
func (t topic) Furthest() []partition {
	if len(t.Partitions) <= mostBars {
		return t.Partitions
	}
	sorted := slices.SortedStableFunc(slices.Values(t.Partitions), func(a, b partition) int { return cmp.Compare(b.Lag, a.Lag) })
	return slices.DeleteFunc(sorted[:mostBars], func(p partition) bool { return p.Lag == 0 })
}

// explain gives the state's cause.
func explain(s consumer.Status, waitingKeys int64) string {
	down := slices.IndexFunc(s.Topics, func(t consumer.TopicStatus) bool { return t.Unavailable })
	failing := slices.IndexFunc(s.Topics, func(t consumer.TopicStatus) bool { return t.Outage })
	switch {
	case s.State == consumer.StateStuck:
		call := s.Stuck[0]
		return fmt.Sprintf("The call for %s/%d offset %d has run for %s.", call.Topic, call.Partition, call.Offset, age(call.For.Seconds()))
	case s.State == consumer.StateUnavailable:
		return fmt.Sprintf("The handler of %s says that its dependency is down.", s.Topics[down].Name)
	case s.State == consumer.StateWorking && failing >= 0:
		return fmt.Sprintf("Every call for %s is failing. Keys that are waiting: %s.", s.Topics[failing].Name, count(waitingKeys))
	case s.State == consumer.StateWorking && s.OneAtATime:
		return "After repeated crashes, it runs one record at a time, in case one of them is the cause."
	case s.State == consumer.StateWorking && waitingKeys > 0:
		return fmt.Sprintf("Keys that are waiting: %s.", count(waitingKeys))
	}
	return map[consumer.State]string{
		consumer.StateStopped:      "Run has returned.",
		consumer.StateStopping:     "It is finishing its calls.",
		consumer.StateDisconnected: "It has not joined its group yet, or is out of touch with it.",
		consumer.StatePaused:       "The service has paused every topic.",
		consumer.StateWorking:      "It has records to handle, and no key is waiting.",
		consumer.StateIdle:         "It has caught up.",
	}[s.State]
}

func (o Options) describe(err error) string {
	switch {
	case err == nil:
		return "deferred"
	case o.ShowKeysAndErrors:
		return text(guard.Text(err, longText))
	case errors.Is(err, consumer.ErrUnavailable):
		return "unavailable"
	case errors.Is(err, consumer.ErrUndecodable):
		return "undecodable"
	case errors.Is(err, consumer.ErrPermanent):
		return "permanent"
	case errors.Is(err, consumer.ErrCallTimeout):
		return "timeout"
	case errors.As(err, new(*guard.Panic)):
		return "panic"
	}
	return "error"
}

// text writes what does not print, or would change the direction of the text around it, as Go escapes.
func text(s string) string {
	if len(s) > longText {
		s = s[:longText] + "..."
	}
	quoted := strconv.Quote(s)
	if len(quoted) == len(s)+2 {
		return s
	}
	return quoted
}
