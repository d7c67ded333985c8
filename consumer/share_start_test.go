package consumer_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/rebalance"
)

func wantShareError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func ignoreRecord(context.Context, message) error { return nil }

func TestShareRefusesSettingsThatItCannotHonour(t *testing.T) {
	w := shareWorld(t, true)
	for want, change := range map[string]func(*consumer.Config){
		"Ordering cannot be combined":  func(c *consumer.Config) { c.Ordering = consumer.ByKey },
		"Rebalance cannot be combined": func(c *consumer.Config) { c.Rebalance.Protocol = rebalance.KIP848 },
		"Start cannot be a time":       func(c *consumer.Config) { c.Start = consumer.At(time.Now()) },
		"needs DeadLetter.Topic or":    func(c *consumer.Config) { c.DeadLetter = consumer.DeadLetter{} },
		"Share.MaxHold":                func(c *consumer.Config) { c.Share.MaxHold = 30 },
		"Share.DeliveryLimit":          func(c *consumer.Config) { c.Share.DeliveryLimit = 1 },
	} {
		cfg := w.config()
		change(&cfg)
		_, err := consumer.New(cfg, raw("topic", ignoreRecord))
		wantShareError(t, err, want)
	}
}

func TestGroupOfTheOtherKindIsRefused(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		first, second mode
		want          string
	}{
		{cooperative, shared, "not a share group"},
		{kip848, shared, "not a share group"},
		{shared, cooperative, "not a consumer group"},
		{shared, kip848, "not a consumer group"},
	} {
		t.Run(string(c.first+" then "+c.second), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, c.first, testkafka.New(t))
			topic, j := w.Topic(1), w.journal()
			w.send(topic, 0, "a")
			w.start(w.config(), j.handle(topic, nil))
			j.await(1)
			other := *w
			other.mode = c.second
			wantShareError(t, other.start(other.config(), raw(topic, ignoreRecord)).result(), w.group, c.want)
		})
	}
}

func TestShareNamesWhatTheBrokersLack(t *testing.T) {
	t.Parallel()
	t.Run("too old", func(t *testing.T) {
		w := newWorld(t, shared, testkafka.Fake(t, kfake.MaxVersions(kversion.V4_1_0())))
		wantShareError(t, w.start(w.config(), raw(w.Topic(1), ignoreRecord)).result(), "too old", "4.2.1")
	})
	t.Run("turned off", func(t *testing.T) {
		w := newWorld(t, shared, testkafka.Fake(t))
		req := kmsg.NewPtrUpdateFeaturesRequest()
		req.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "share.version", UpgradeType: 2}}
		if resp, err := req.RequestWith(testkafka.Context(t), w.Client); err != nil || resp.ErrorCode != 0 {
			t.Fatal(err, resp)
		}
		wantShareError(t, w.start(w.config(), raw(w.Topic(1), ignoreRecord)).result(), "turned off", "kafka-features.sh")
	})
}

func TestShareSaysWhatToRunWhenItMayNotSetUpItsGroup(t *testing.T) {
	t.Parallel()
	for key, want := range map[kmsg.Key]string{
		kmsg.IncrementalAlterConfigs: "--add-config share.auto.offset.reset=earliest,share.isolation.level=read_committed",
		kmsg.DescribeConfigs:         "--operation DescribeConfigs --group",
	} {
		w := newWorld(t, shared, testkafka.Fake(t))
		w.Fake.ControlKey(key.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			switch resp := req.ResponseKind().(type) {
			case *kmsg.DescribeConfigsResponse:
				resp.Resources = []kmsg.DescribeConfigsResponseResource{{ErrorCode: kerr.GroupAuthorizationFailed.Code}}
				return resp, nil, true
			case *kmsg.IncrementalAlterConfigsResponse:
				resp.Resources = []kmsg.IncrementalAlterConfigsResponseResource{{ErrorCode: kerr.GroupAuthorizationFailed.Code}}
				return resp, nil, true
			}
			return nil, nil, false
		})
		wantShareError(t, w.start(w.config(), raw(w.Topic(1), ignoreRecord)).result(), want, w.group)
	}
}

func TestShareRefusesAGroupThatForbidsRenewals(t *testing.T) {
	t.Parallel()
	w := newWorld(t, shared, testkafka.Fake(t))
	w.Fake.ControlKey(kmsg.DescribeConfigs.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		resp := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
		resp.Resources = []kmsg.DescribeConfigsResponseResource{{
			Configs: []kmsg.DescribeConfigsResponseResourceConfig{{Name: "share.renew.acknowledge.enable", Value: new("false")}},
		}}
		return resp, nil, true
	})
	wantShareError(t, w.start(w.config(), raw(w.Topic(1), ignoreRecord)).result(), "share.renew.acknowledge.enable=true", w.group)
}

func TestShareWarnsOfADeliveryLimitThatRestartsWouldUseUp(t *testing.T) {
	w := shareWorld(t, true)
	cfg := w.config()
	cfg.Share.DeliveryLimit = 3
	w.start(cfg, raw(w.Topic(1), ignoreRecord))
	w.Log.Wait("so few deliveries", "limit=3")
}
