// Package client turns a [keyweir.Cluster] into a franz-go client, and checks
// at start-up that the client can do its job.
package client

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/connect"
)

// New makes a client without connecting. The user's options override defaults,
// and fixed overrides the user's options. Errors name the Cluster field.
func New(c keyweir.Cluster, defaults []kgo.Opt, fixed ...kgo.Opt) (*kgo.Client, error) {
	opts, err := options(c, defaults)
	if err != nil {
		return nil, err
	}
	throttling, err := newThrottling(c)
	if err != nil {
		return nil, err
	}
	opts = append(opts, kgo.WithHooks(throttling))
	return kgo.NewClient(connect.FitBatches(append(opts, fixed...), c.Options)...)
}

// Validate reports what New would refuse in c.
func Validate(c keyweir.Cluster) error {
	_, err := options(c, nil)
	return err
}

// Seeds splits and checks broker addresses as people write them.
func Seeds(brokers []string) ([]string, error) { return connect.Seeds(brokers) }
