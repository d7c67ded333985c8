package connect

import (
	"context"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// FitBatches lowers the batch limit in all to the request limit in users, the options that the
// user gave. franz-go refuses a batch limit above kgo.BrokerMaxWriteBytes, and keyweir's clients
// set their own, so one request limit could not otherwise serve them all.
func FitBatches(all, users []kgo.Opt) []kgo.Opt {
	if len(users) == 0 || kgo.ValidateOpts(all...) == nil {
		return all
	}
	// Options are opaque, so a client that cannot dial is asked for the limit.
	cl, err := kgo.NewClient(slices.Concat(users, []kgo.Opt{
		kgo.ProducerBatchMaxBytes(512),
		kgo.DialTLSConfig(nil),
		kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }),
	})...)
	if err != nil {
		return all
	}
	defer cl.Close()
	return append(slices.Clip(all), kgo.ProducerBatchMaxBytes(cl.OptValue(kgo.BrokerMaxWriteBytes).(int32)))
}
