package engine

import (
	"context"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/internal/guard"
	"github.com/keyweir/keyweir/internal/packed"
	"github.com/keyweir/keyweir/internal/sched"
)

// sortPatience is how long a codec may wait for a schema while tenants are looked
// up. A record that it cannot decode by then has no tenant until its next try.
const sortPatience = 250 * time.Millisecond

// TenantFunc decodes a record that is not a tombstone, and returns its tenant.
type TenantFunc func(ctx context.Context, key, value []byte, headers keyweir.Headers) (string, error)

// TenantsOf returns nil if the topic has no tenants.
func TenantsOf[K, V any](topic *keyweir.Topic[K, V]) TenantFunc {
	if !topic.HasTenants() {
		return nil
	}
	return func(ctx context.Context, rawKey, data []byte, headers keyweir.Headers) (_ string, err error) {
		defer guard.Recover(&err)
		value, err := topic.Codec().Decode(ctx, data, headers)
		if err != nil {
			return "", err
		}
		key, err := decodeKey(topic, rawKey, value, true)
		if err != nil {
			return "", err
		}
		return topic.TenantOf(key, value), nil
	}
}

// tenants is [sched.RouteConfig.Tenants]. It reports no error, because the
// record's own call meets the same one.
func (rt *Route) tenants(records []sched.Input, tenants []sched.Tenant) {
	ctx, cancel := context.WithTimeout(context.Background(), sortPatience)
	defer cancel()
	for next := 0; next < len(records); {
		_ = guard.Apart(func() error { // the loop outside goes on behind a record that ends the goroutine
			for next < len(records) {
				i, r := next, &records[next]
				if next++; r.Value != nil {
					name, err := rt.spec.Tenant(ctx, r.Key, r.Value, packed.Headers(r.Headers))
					tenants[i] = sched.Tenant{Name: name, OK: err == nil}
				}
			}
			return nil
		})
	}
}
