package registry_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/codec/registry"
)

// rig is a codec and a registry with schema 1 in subject "s". They talk without
// a socket, so that tests run on synctest's clock.
type rig struct {
	keyweir.Codec[string]
	t        *testing.T
	cfg      registry.Config
	server   *srfake.Registry
	down     error
	requests atomic.Int32
}

func run(t *testing.T, cfg registry.Config, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, server: srfake.NewRegistry()}
		r.server.SeedSchema("s", 1, 1, jsonText.Schema)
		var err error
		if cfg.Client, err = sr.NewClient(sr.URLs("http://user:secret@registry.invalid"), sr.HTTPClient(&http.Client{Transport: r})); err != nil {
			t.Fatal(err)
		}
		r.cfg = cfg
		if r.Codec, err = registry.New(cfg, jsonText); err != nil {
			t.Fatal(err)
		}
		test(t, r)
	})
}

func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	r.requests.Add(1)
	if r.down != nil {
		return nil, r.down
	}
	w := httptest.NewRecorder()
	r.server.Handler().ServeHTTP(w, req)
	return w.Result(), req.Context().Err()
}

func record(id uint32, value string) []byte {
	return fmt.Appendf(binary.BigEndian.AppendUint32([]byte{0}, id), "%q", value)
}

func (r *rig) read(id uint32, value string) error {
	got, err := r.Decode(r.t.Context(), record(id, value), nil)
	if err == nil && got != value {
		r.t.Errorf("got %q, want %q", got, value)
	}
	return err
}

func held(err error) bool   { return errors.Is(err, keyweir.ErrUnavailable) }
func poison(err error) bool { return err != nil && !held(err) }

func TestRegistryFailuresAreUnavailableUntilTheyEnd(t *testing.T) {
	for _, status := range []int{0, 200, 400, 401, 403, 404, 429, 500, 503} {
		run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
			if status == 0 {
				r.down = errors.New("connection refused")
			}
			r.server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
				w.WriteHeader(status)
				fmt.Fprint(w, `{"message":"secret"}`)
				return true
			})
			for range 100 {
				_, _, encodeErr := r.Encode(t.Context(), "secret", nil)
				for _, err := range []error{encodeErr, r.read(1, "secret")} {
					if !held(err) || strings.Contains(err.Error(), "secret") {
						t.Fatalf("status %d: got %v", status, err)
					}
				}
			}
			if n := r.requests.Load(); n != 2 {
				t.Errorf("status %d: %d requests, want 2", status, n)
			}
			time.Sleep(time.Hour)
			if err := r.read(1, "a"); !held(err) {
				t.Errorf("status %d, an hour later: got %v", status, err)
			}
			r.down = nil
			r.server.ClearInterceptors()
			time.Sleep(time.Second)
			_, _, err := r.Encode(t.Context(), "a", nil)
			if err := errors.Join(err, r.read(1, "a")); err != nil {
				t.Errorf("after status %d: %v", status, err)
			}
		})
	}
}

func TestBadFramingIsPoisonWithoutALookup(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		for _, data := range [][]byte{{}, {0, 0, 0, 1}, []byte(`"plain"`), record(0, "a"), record(1<<31, "a")} {
			if _, err := r.Decode(t.Context(), data, nil); !poison(err) || r.requests.Load() != 0 {
				t.Errorf("% x: got %v", data, err)
			}
		}
	})
}

func TestOneRecordWithAnUnknownIDIsGivenUpAfterPatience(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		if err := r.read(1, "a"); err != nil {
			t.Fatal(err)
		}
		for range 30 {
			if err := r.read(99, "a"); !held(err) {
				t.Fatalf("too soon: %v", err)
			}
			time.Sleep(time.Second)
		}
		for range 2 { // as two handlers would
			if err := r.read(99, "a"); !poison(err) || !errors.Is(err, registry.ErrUnknownSchema) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestWrongRegistryDoesNotPoisonATopic(t *testing.T) {
	for name, c := range map[string]struct {
		subject      string
		id           uint32
		values, want int
		sharesAnID   bool
	}{
		"without the subject":               {"absent", 99, 1000, 0, false},
		"with the subject":                  {"s", 99, 1000, 0, false},
		"another schema at the ID":          {"s", 2, 1000, 0, false},
		"all values alike":                  {"s", 99, 1, 0, false},
		"a copy that lacks the new version": {"s", 99, 1000, 0, true},
		"that copy, and all values alike":   {"s", 99, 1, 16, true},
	} {
		run(t, registry.Config{Subject: c.subject}, func(t *testing.T, r *rig) {
			r.server.SeedSchema("other", 1, 2, sr.Schema{Schema: `"int"`})
			if c.sharesAnID && r.read(1, "a") != nil {
				t.Fatal("the shared schema cannot be read")
			}
			lost := 0
			for i := range 200 {
				if !held(r.read(c.id, fmt.Sprint(i%c.values))) {
					lost++
				}
				time.Sleep(time.Minute)
			}
			if lost != c.want {
				t.Errorf("%s: gave up %d records, want %d", name, lost, c.want)
			}
		})
	}
}

func TestUnreadableSchemaIsTheRecordsFaultOnceTheRegistryIsKnownToBeRight(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		r.server.SeedSchema("s", 2, 2, sr.Schema{Schema: `"int"`})
		r.server.SeedSchema("other", 1, 3, sr.Schema{Schema: `"long"`})
		if err := r.read(2, "a"); !poison(err) || !errors.Is(err, registry.ErrUnknownSchema) {
			t.Errorf("a version of the subject: got %v", err)
		}
		if err := r.read(3, "a"); !held(err) || !errors.Is(err, registry.ErrUnknownSchema) {
			t.Errorf("another subject's, before any record is read: got %v", err)
		}
		if err := r.read(1, "a"); err != nil {
			t.Fatal(err)
		}
		for _, value := range []string{"a", "b", "c"} {
			if err := r.read(3, value); !poison(err) {
				t.Errorf("another subject's, after a record is read: got %v", err)
			}
		}
	})
}

func TestOutageWhileARecordIsJudgedMakesItWait(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		r.server.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
			if req.Method == http.MethodPost {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return req.Method == http.MethodPost
		})
		corrupt := record(1, "a")[:6]
		if _, err := r.Decode(t.Context(), corrupt, nil); !held(err) {
			t.Errorf("got %v", err)
		}
		if err := r.read(1, "a"); err != nil {
			t.Fatal(err)
		}
		if _, err := r.Decode(t.Context(), corrupt, nil); !poison(err) {
			t.Errorf("with a schema that has read a record: got %v", err)
		}
	})
}

func TestSchemaIDsAreLookedUpInTheSubjectsContext(t *testing.T) {
	run(t, registry.Config{Subject: ":.staging:orders-value", Register: true}, func(t *testing.T, r *rig) {
		r.server.SeedSchema(":.staging:first", 1, 1, sr.Schema{Schema: `"int"`})
		r.server.SeedSchema("second", 1, 2, sr.Schema{Schema: `"int"`})
		data, _, err := r.Encode(t.Context(), "a", nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := r.Decode(t.Context(), data, nil); err != nil || got != "a" {
			t.Errorf("got %q, %v", got, err)
		}
		if err := r.read(1, "a"); err == nil {
			t.Error("a record was read with the default context's schema 1")
		}
	})
}

func TestSchemaIDIsReadFromTheHeader(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		whole := record(1, "a")
		for _, cut := range []int{0, 5} {
			got, err := r.Decode(t.Context(), whole[cut:], keyweir.Headers{{Key: "__value_schema_id", Value: whole[:cut]}})
			if err != nil || got != "a" {
				t.Errorf("a header of %d bytes: got %q, %v", cut, got, err)
			}
		}
	})
}

func TestSchemaWithAnEncryptionRuleIsRefusedUnlessRulesAreIgnored(t *testing.T) {
	for _, ignore := range []bool{false, true} {
		run(t, registry.Config{Subject: "s", IgnoreRules: ignore}, func(t *testing.T, r *rig) {
			r.server.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
				fmt.Fprint(w, `{"id":1,"schemaType":"JSON","schema":"{}",
					"ruleSet":{"domainRules":[{"name":"pii","kind":"TRANSFORM","mode":"WRITEREAD","type":"ENCRYPT"}]}}`)
				return true
			})
			_, _, encodeErr := r.Encode(t.Context(), "a", nil)
			for _, err := range []error{encodeErr, r.read(1, "a")} {
				if ignore && err != nil || !ignore && (!poison(err) || !strings.Contains(err.Error(), "IgnoreRules")) {
					t.Errorf("IgnoreRules %v: got %v", ignore, err)
				}
			}
		})
	}
}

func TestSchemaThatTheRegistryRefusesIsNoOutage(t *testing.T) {
	for status, code := range map[int]int{409: 409, 422: 42201} {
		run(t, registry.Config{Subject: "new", Register: true}, func(t *testing.T, r *rig) {
			r.server.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
				if !strings.HasSuffix(req.URL.Path, "/versions") {
					return false
				}
				w.WriteHeader(status)
				fmt.Fprintf(w, `{"error_code":%d}`, code)
				return true
			})
			if _, _, err := r.Encode(t.Context(), "a", nil); !poison(err) {
				t.Errorf("status %d: got %v", status, err)
			}
		})
	}
}

func TestKeyWaitsOnlyBrieflyForASlowRegistry(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		r.server.Intercept(func(http.ResponseWriter, *http.Request) bool {
			time.Sleep(5 * time.Second)
			return false
		})
		entity, err := registry.NewEntity("note", r.cfg, jsonText)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := entity.Decode(record(1, "a")); !held(err) {
			t.Errorf("got %v", err)
		}
		if id, err := entity.Decode(record(1, "a")); err != nil || id != "a" || r.requests.Load() != 1 {
			t.Errorf("then got %q, %v after %d requests", id, err, r.requests.Load())
		}
	})
}

func TestSchemaThatArrivesLateIsUsed(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		before := r.read(2, "a")
		r.server.SeedSchema("s", 2, 2, sr.Schema{Type: sr.TypeJSON, Schema: "{}"})
		time.Sleep(time.Second)
		if after := r.read(2, "a"); !held(before) || after != nil {
			t.Errorf("got %v, then %v", before, after)
		}
	})
}

func TestCallersShareALookupThatOutlivesTheFirstOfThem(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		r.server.Intercept(func(http.ResponseWriter, *http.Request) bool {
			time.Sleep(2 * time.Second)
			return false
		})
		var callers sync.WaitGroup
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if _, err := r.Decode(ctx, record(1, "a"), nil); !held(err) || !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the first caller got %v", err)
			}
		})
		synctest.Wait()
		for range 20 {
			callers.Go(func() {
				if err := r.read(1, "a"); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		time.Sleep(time.Hour)
		if err := r.read(1, "a"); err != nil || r.requests.Load() != 1 {
			t.Errorf("got %v after %d requests", err, r.requests.Load())
		}
	})
}

func TestCacheIsBoundedAndKeepsIDsInUse(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		_, _ = r.read(1, "a"), r.read(1, "a")
		for id := range uint32(1100) {
			_ = r.read(100+id, "a")
		}
		before := r.requests.Load()
		if err := r.read(1, "a"); err != nil || r.requests.Load() != before {
			t.Errorf("the ID in use was evicted: %v", err)
		}
		if _ = r.read(100, "a"); r.requests.Load() == before {
			t.Error("the oldest stray ID was kept")
		}
	})
}

func TestEncodeRegistersOnlyWhenAsked(t *testing.T) {
	for _, register := range []bool{false, true} {
		run(t, registry.Config{Subject: " new\n", Register: register}, func(t *testing.T, r *rig) {
			_, _, err := r.Encode(t.Context(), "a", nil)
			if r.server.SubjectExists("new") != register || (err == nil) != register || err != nil && !strings.Contains(err.Error(), "Config.Register") {
				t.Errorf("Register %v: got %v", register, err)
			}
		})
	}
}

func TestEncodeDropsAnotherRecordsSchemaHeader(t *testing.T) {
	run(t, registry.Config{Subject: "s"}, func(t *testing.T, r *rig) {
		given := keyweir.Headers{{Key: "__value_schema_id"}, {Key: "kept"}}
		_, sent, err := r.Encode(t.Context(), "a", given)
		if err != nil || len(sent) != 1 || sent[0].Key != "kept" || given[0].Key == "kept" {
			t.Errorf("got %v from %v, %v", sent, given, err)
		}
	})
}

func TestBadConfigIsNamedWithoutThePassword(t *testing.T) {
	at := func(url string) *sr.Client {
		client, err := sr.NewClient(sr.URLs(url))
		if err != nil {
			t.Fatal(err)
		}
		return client
	}
	for _, c := range []struct {
		cfg  registry.Config
		want string
	}{
		{registry.Config{Subject: "s"}, "Config.Client"},
		{registry.Config{Client: at("registry.invalid")}, "Config.Subject"},
		{registry.Config{Client: at("registry.invalid"), Subject: "s", Patience: -1}, "Config.Patience"},
		{registry.Config{Client: at("http://u:secret/x@registry.invalid"), Subject: "s"}, "bad URL"},
		{registry.Config{Client: at("http://u:1/secret@registry.invalid"), Subject: "s"}, "bad URL"},
	} {
		if _, err := registry.New(c.cfg, jsonText); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
