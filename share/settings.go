package share

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/keyweir/keyweir/internal/client"
)

const (
	startSetting     = "share.auto.offset.reset"
	isolationSetting = "share.isolation.level"
	renewSetting     = "share.renew.acknowledge.enable"
)

// prepare checks the brokers and the group.
func (m *Member) prepare(ctx context.Context) error {
	admin, err := client.New(m.opts.Cluster, []kgo.Opt{kgo.FetchMaxWait(fetchWait)})
	if err != nil {
		return err
	}
	defer admin.Close()
	if m.fetchWait, _ = admin.OptValue(kgo.FetchMaxWait).(time.Duration); m.fetchWait > maxFetchWait {
		return fmt.Errorf("kgo.FetchMaxWait in Cluster.Options is %v: want at most %v in a share group, where renewals wait behind it",
			m.fetchWait, maxFetchWait)
	}
	m.clientLog, _ = admin.OptValue(kgo.WithLogger).(kgo.Logger)
	m.rack, _ = admin.OptValue(kgo.Rack).(string)
	topics, err := client.Check(ctx, admin, m.opts.Topics...)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		m.partitions += topic.Partitions
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if err := checkBrokers(ctx, admin); err != nil {
		return err
	}
	exists, err := m.groupExists(ctx, admin)
	if err != nil {
		return err
	}
	settings, err := client.Settings(ctx, admin, kmsg.ConfigResourceTypeGroupConfig, m.opts.Group)
	if errors.Is(err, kerr.GroupAuthorizationFailed) {
		return fmt.Errorf("cannot read the settings of group %q, which decide whether records are skipped; have an administrator run: "+
			"kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:LOGIN --operation DescribeConfigs --group %s: %w",
			m.opts.Group, client.ShellWord(m.opts.Group), err)
	} else if err != nil {
		return fmt.Errorf("reading the settings of group %q: %w", m.opts.Group, err)
	}
	if settings[renewSetting].Value == "false" {
		return fmt.Errorf("group %q forbids renewing locks, so slow records would use up their deliveries; run: %s",
			m.opts.Group, m.alterCommand(renewSetting+"=true"))
	}
	if m.limits, err = m.readLimits(ctx, admin, settings); err != nil {
		return err
	}
	if m.limits.deliveries < 4 {
		m.log.Warn("with so few deliveries, a record has none to spare if a second crash comes before it is copied: "+
			"raise the delivery count limit to 5 or more", "limit", m.limits.deliveries)
	}
	m.brokers = max(1, len(admin.DiscoveredBrokers()))
	return m.configure(ctx, admin, settings, exists)
}

func checkBrokers(ctx context.Context, admin *kgo.Client) error {
	req := kmsg.ApiVersionsRequest{ClientSoftwareName: "keyweir", ClientSoftwareVersion: "1"}
	resp, err := req.RequestWith(ctx, admin)
	if err != nil {
		return fmt.Errorf("asking what the brokers support: %w", err)
	}
	// Version 2 brings renewals and the record limit.
	if !slices.ContainsFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool {
		return kmsg.Key(k.ApiKey) == kmsg.ShareFetch && k.MaxVersion >= 2
	}) {
		return errors.New("the brokers are too old for share groups: upgrade them to Kafka 4.2.1 or later, or leave Share unset")
	}
	if !slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "share.version" && f.MaxVersionLevel >= 1
	}) {
		return errors.New("share groups are turned off on the brokers; run: " +
			"kafka-features.sh --bootstrap-server BROKER upgrade --feature share.version=1")
	}
	return nil
}

// groupExists also refuses a group of another kind, on which franz-go would
// spin in silence.
func (m *Member) groupExists(ctx context.Context, admin *kgo.Client) (bool, error) {
	coordinator, err := m.coordinator(ctx, admin)
	if err != nil {
		return false, err
	}
	resp, err := backoff.Retry(ctx, func() (*kmsg.ListGroupsResponse, error) {
		resp, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, coordinator)
		if err != nil {
			return nil, backoff.Permanent(err)
		}
		return resp, kerr.ErrorForCode(resp.ErrorCode) // a coordinator that is still loading
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)))
	if err != nil {
		return false, fmt.Errorf("looking for group %q: %w", m.opts.Group, backoff.LastError(err))
	}
	i := slices.IndexFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group == m.opts.Group })
	if i >= 0 && !strings.EqualFold(resp.Groups[i].GroupType, "share") {
		return false, fmt.Errorf("group %q is a %s group, not a share group: use another Group, or leave Share unset",
			m.opts.Group, resp.Groups[i].GroupType)
	}
	return i >= 0, nil
}

func (m *Member) coordinator(ctx context.Context, admin *kgo.Client) (*kgo.Broker, error) {
	found := kadm.NewClient(admin).FindGroupCoordinators(ctx, m.opts.Group)[m.opts.Group]
	switch {
	case errors.Is(found.Err, kerr.GroupAuthorizationFailed):
		return nil, fmt.Errorf("group %q is forbidden: grant this login Read and DescribeConfigs on it: %w", m.opts.Group, found.Err)
	case found.Err != nil:
		return nil, fmt.Errorf("finding the coordinator of group %q: %w", m.opts.Group, found.Err)
	}
	return admin.Broker(int(found.NodeID)), nil
}

func brokerIDs(ctx context.Context, admin *kgo.Client) []int32 {
	brokers, _ := kadm.NewClient(admin).ListBrokers(ctx) // with none, the caller reports what it could not read
	return brokers.NodeIDs()
}

// configure gives a new group keyweir's defaults. Kafka's own would skip every
// record written before the first fetch, and deliver aborted ones.
func (m *Member) configure(ctx context.Context, admin *kgo.Client, settings map[string]client.Setting, exists bool) error {
	want := map[string]string{startSetting: "earliest", isolationSetting: "read_committed"}
	if m.opts.Latest {
		want[startSetting] = "latest"
	}
	m.startsAtEarliest = want[startSetting] == "earliest"
	change := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: m.opts.Group}
	var pairs []string
	for _, name := range []string{startSetting, isolationSetting} {
		value, now := want[name], settings[name]
		switch {
		case now.Value == value:
		case exists || now.Own:
			if name == startSetting {
				m.startsAtEarliest = now.Value == "earliest"
			}
			m.log.Warn("keeping the group's own setting, which may skip old records or deliver aborted ones; to change it, run: "+
				m.alterCommand(name+"="+value), "setting", name, "value", now.Value)
		default:
			change.Configs = append(change.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
			pairs = append(pairs, name+"="+value)
		}
	}
	if len(pairs) == 0 {
		return nil
	}
	req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{change}}
	resp, err := req.RequestWith(ctx, admin)
	if err == nil && len(resp.Resources) > 0 {
		err = kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("cannot set up the new group %q, which would skip old records; have an administrator run: %s: %w",
			m.opts.Group, m.alterCommand(strings.Join(pairs, ",")), err)
	}
	// A partition's leader fixes the start at the first fetch, from its own copy
	// of the settings. A broker that does not answer is not leading.
	for _, id := range brokerIDs(ctx, admin) {
		if _, err := backoff.Retry(ctx, func() (any, error) {
			now, err := client.Settings(ctx, admin.Broker(int(id)), kmsg.ConfigResourceTypeGroupConfig, m.opts.Group)
			for _, c := range change.Configs {
				if err == nil && now[c.Name].Value != *c.Value {
					return nil, fmt.Errorf("broker %d does not have it yet", id)
				}
			}
			return nil, nil
		}, backoff.WithBackOff(backoff.NewConstantBackOff(20*time.Millisecond))); err != nil {
			return fmt.Errorf("waiting for the settings of group %q to reach broker %d: %w", m.opts.Group, id, backoff.LastError(err))
		}
	}
	return nil
}

func (m *Member) alterCommand(settings string) string {
	return "kafka-configs.sh --bootstrap-server BROKER --alter --group " + client.ShellWord(m.opts.Group) + " --add-config " + settings
}
