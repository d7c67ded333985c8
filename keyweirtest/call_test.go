package keyweirtest_test

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/keyweirtest"
)

var errBoom = errors.New("boom")

// refusing is a codec whose Decode fails.
type refusing struct {
	keyweir.Codec[Order]
	err error
}

func (c refusing) Decode(context.Context, []byte, keyweir.Headers) (Order, error) {
	return Order{}, c.err
}

func TestCallReportsEachOutcomeForBothKindsOfHandler(t *testing.T) {
	returns := func(err error) func(context.Context) error { return func(context.Context) error { return err } }
	for name, tt := range map[string]struct {
		codec   error
		body    func(context.Context) error // nil if it must not run
		timeout time.Duration
		want    keyweirtest.Outcome
		is      error
	}{
		"nil":               {body: returns(nil), want: keyweirtest.Done},
		"error":             {body: returns(errBoom), want: keyweirtest.Retry, is: errBoom},
		"retry at once":     {body: returns(consumer.RetryAfter(0, errBoom)), want: keyweirtest.Retry, is: errBoom},
		"retry in an hour":  {body: returns(consumer.RetryAfter(time.Hour, errBoom)), want: keyweirtest.Retry, is: errBoom},
		"permanent":         {body: returns(consumer.Permanent(errBoom)), want: keyweirtest.Permanent, is: errBoom},
		"unavailable":       {body: returns(consumer.Unavailable(errBoom)), want: keyweirtest.Unavailable, is: errBoom},
		"handler's ErrSkip": {body: returns(keyweir.ErrSkip), want: keyweirtest.Retry, is: keyweir.ErrSkip},
		"panic":             {body: func(context.Context) error { panic("boom") }, want: keyweirtest.Retry},
		"Goexit":            {body: func(context.Context) error { runtime.Goexit(); return nil }, want: keyweirtest.Retry},
		"codec skips":       {codec: keyweir.ErrSkip, want: keyweirtest.Skipped},
		"codec refuses":     {codec: errBoom, want: keyweirtest.Undecodable, is: errBoom},
		"codec unavailable": {codec: keyweir.ErrUnavailable, want: keyweirtest.Unavailable, is: keyweir.ErrUnavailable},
		"nil after the timeout": {
			body:    func(ctx context.Context) error { <-ctx.Done(); return nil },
			timeout: 20 * time.Millisecond, want: keyweirtest.Retry, is: consumer.ErrCallTimeout,
		},
	} {
		topic, calls := Orders, 0
		if tt.codec != nil {
			topic = topic.WithCodec(refusing{topic.Codec(), tt.codec})
		}
		for kind, h := range map[string]consumer.Handler{
			"single": consumer.Handle(topic, func(ctx context.Context, _ message) error { calls++; return tt.body(ctx) }),
			"batch":  consumer.HandleBatch(topic, consumer.Batch{MaxWait: time.Hour}, func(ctx context.Context, _ []message) error { calls++; return tt.body(ctx) }),
		} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				calls = 0
				got := keyweirtest.Call(t, h.WithTimeout(tt.timeout), keyweirtest.RecordOf(topic, Order{"o-1", 1}))
				succeeded := tt.want == keyweirtest.Done || tt.want == keyweirtest.Skipped
				if got.Outcome != tt.want || (got.Err == nil) != succeeded || tt.is != nil && !errors.Is(got.Err, tt.is) {
					t.Errorf("got %v, want %s with %v", got, tt.want, tt.is)
				}
				if calls > 1 || (calls == 1) != (tt.body != nil) {
					t.Errorf("the handler ran %d times", calls)
				}
			})
		}
	}
}

func TestCallUnwrapsBatchErrors(t *testing.T) {
	for want, errs := range map[keyweirtest.Outcome]consumer.BatchErrors{
		keyweirtest.Done:        {},
		keyweirtest.Retry:       {0: errBoom},
		keyweirtest.Permanent:   {0: consumer.Permanent(errBoom)},
		keyweirtest.Unavailable: {0: consumer.Unavailable(errBoom)},
	} {
		h := consumer.HandleBatch(Orders, consumer.Batch{}, func(context.Context, []message) error { return errs })
		if got := keyweirtest.Call(t, h, keyweirtest.Tombstone(Orders, "o-1")); got.Outcome != want || !errors.Is(got.Err, errs[0]) {
			t.Errorf("got %v, want %s with %v", got, want, errs[0])
		}
	}
}

func TestCallDeliversTheWholeRecordAndSpendsNoToken(t *testing.T) {
	record := keyweirtest.RecordOf(Orders, Order{"o-1", 5})
	record.Headers, record.Timestamp = record.Headers.With("tenant", []byte("a")), time.UnixMilli(1234)
	var got message
	limiter := rate.NewLimiter(rate.Every(time.Hour), 1)
	keyweirtest.Call(t, consumer.Handle(Orders, func(_ context.Context, m message) error { got = m; return nil }).WithRateLimit(limiter), record)
	want := message{Key: "o-1", Value: Order{"o-1", 5}, Topic: "orders", Timestamp: record.Timestamp, Headers: record.Headers, Attempt: 1}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if !limiter.Allow() {
		t.Error("the token is gone")
	}
}
