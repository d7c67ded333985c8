// Package client turns a [keyweir.Cluster] into a franz-go client, and checks
// at start-up that the client can do its job.
package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/keyweir/keyweir"
)

// New makes a client without connecting. The user's options override defaults,
// and fixed overrides the user's options. Errors name the Cluster field.
func New(c keyweir.Cluster, defaults []kgo.Opt, fixed ...kgo.Opt) (*kgo.Client, error) {
	opts, err := options(c, defaults)
	if err != nil {
		return nil, err
	}
	return kgo.NewClient(append(opts, fixed...)...)
}

// Validate reports what New would refuse in c.
func Validate(c keyweir.Cluster) error {
	_, err := options(c, nil)
	return err
}

func options(c keyweir.Cluster, defaults []kgo.Opt) ([]kgo.Opt, error) {
	seeds, err := Seeds(c.Brokers)
	if err != nil {
		return nil, err
	}
	if err := refuse(c.Options); err != nil {
		return nil, err
	}
	opts := slices.Concat([]kgo.Opt{
		kgo.ClientID("keyweir"),
		kgo.WithLogger(logAdapter{Logger(c)}),
		// franz-go waits 5 s between refreshes, which is how long a moved
		// leader or a new partition would go unnoticed.
		kgo.MetadataMinAge(250 * time.Millisecond),
		kgo.MetadataMaxAge(30 * time.Second),
	}, defaults, c.Options, []kgo.Opt{kgo.SeedBrokers(seeds...)})
	if c.TLS != nil {
		opts = append(opts, kgo.DialTLSConfig(c.TLS))
	}
	if c.SASL != nil {
		opts = append(opts, kgo.SASL(c.SASL))
	}
	if err := kgo.ValidateOpts(opts...); err != nil {
		return nil, fmt.Errorf("bad Cluster.Options: %w", err)
	}
	return opts, nil
}

// address is a name or a bracketed IPv6 address, and perhaps a port.
var address = regexp.MustCompile(`^(?:[\pL\pN._-]+|\[[\w:.%]+\])(?::(\d+))?$`)

// Seeds splits and checks broker addresses as people write them.
func Seeds(brokers []string) ([]string, error) {
	seeds := strings.FieldsFunc(strings.Join(brokers, ","), func(r rune) bool {
		return r == ',' || r == ';' || r == '\ufeff' || unicode.IsSpace(r)
	})
	if len(seeds) == 0 {
		return nil, errors.New(`empty Cluster.Brokers: give at least one "host:port"`)
	}
	for _, seed := range seeds {
		if strings.ContainsAny(seed, "/@") {
			// The address is not echoed, because a URL may hold a password.
			return nil, errors.New(`a URL in Cluster.Brokers: give plain "host:port", and set Cluster.TLS and Cluster.SASL for the rest`)
		}
		parts := address.FindStringSubmatch(seed)
		if parts != nil && parts[1] != "" {
			if port, err := strconv.ParseUint(parts[1], 10, 16); err != nil || port == 0 {
				parts = nil
			}
		}
		if _, err := strconv.Atoi(seed); parts == nil || err == nil {
			return nil, fmt.Errorf(`bad address %q in Cluster.Brokers: want "host:port" with a port from 1 to 65535, no quotes, and commas between addresses`, seed)
		}
	}
	return seeds, nil
}

// refused are the options that would break a promise and that a later option
// cannot undo.
var refused = []string{
	"TransactionalID", "DisableIdempotentWrite", "ManualFlushing", "DefaultProduceTopicAlways",
	"ConsumeTopics", "ConsumePartitions", "ConsumeRegex", "ConsumerGroup", "ShareGroup",
	"InstanceID", "ServerSideBalancer", "BlockRebalanceOnPoll", "WithPools", "WithContext",
}

// refuse finds refused options by their effect on a client that cannot dial,
// because options themselves are opaque.
func refuse(opts []kgo.Opt) error {
	if len(opts) == 0 {
		return nil
	}
	offline := []kgo.Opt{
		kgo.DialTLSConfig(nil),
		kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, net.ErrClosed }),
	}
	plain, err := kgo.NewClient(offline...)
	if err != nil {
		return err
	}
	defer plain.Close()
	for i, opt := range opts {
		if opt == nil {
			return fmt.Errorf("nil option in Cluster.Options[%d]", i)
		}
	}
	probe, probeErr := kgo.NewClient(slices.Concat(opts, offline)...)
	if probeErr == nil {
		defer probe.Close()
		for _, name := range refused {
			if !reflect.DeepEqual(probe.OptValues(name), plain.OptValues(name)) {
				return fmt.Errorf("kgo.%s is not allowed in Cluster.Options: keyweir's promises depend on that setting", name)
			}
		}
	}
	for i, opt := range opts {
		if _, ok := opt.(kgo.GroupOpt); ok {
			return fmt.Errorf("a group option is not allowed in Cluster.Options[%d]: use the fields of consumer.Config", i)
		}
	}
	if probeErr != nil {
		return fmt.Errorf("bad Cluster.Options: %w", probeErr)
	}
	return nil
}
