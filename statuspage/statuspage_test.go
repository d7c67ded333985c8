package statuspage_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/keyweir/keyweir"
	"github.com/keyweir/keyweir/consumer"
	"github.com/keyweir/keyweir/internal/dev/testkafka"
	"github.com/keyweir/keyweir/keyweirtest"
	"github.com/keyweir/keyweir/statuspage"
)

var (
	browser = flag.String("browser", "", "a Chromium to render the page with")
	picture = flag.String("picture", "", "where that browser saves a picture of it")
)

const hostile = `<img src=x onerror="document.title='run'">`

// incident runs a consumer with a few waiting keys, one of which has the given name.
func incident(t *testing.T, partitions int, oddKey string) *consumer.Consumer {
	if testkafka.Real() {
		t.Skip("needs the embedded broker")
	}
	cluster := keyweirtest.Start(t)
	cluster.CreateTopics(partitions, "uploads")
	topic := keyweir.RawTopic("uploads").WithTenant(func(_ string, value []byte) string { return string(value) })
	records := []keyweirtest.Record{keyweirtest.ExternalRecord(topic, oddKey, []byte("acme"))}
	for i := range 4000 {
		records = append(records, keyweirtest.ExternalRecord(topic, fmt.Sprint("u-", i%(300+i/5)), []byte([]string{"acme", "acme", "globex"}[i%3])))
	}
	cluster.Write(records...)
	m := cluster.Run(consumer.Config{Group: "transcoder"}, consumer.Handle(topic, func(_ context.Context, m consumer.Message[string, []byte]) error {
		switch m.Key {
		case oddKey:
			return consumer.Permanent(errors.New("no such upload: " + oddKey))
		case "u-7", "u-250", "u-301":
			return consumer.RetryAfter(5*time.Minute, errors.New("storage: bucket is locked"))
		}
		return nil
	}))
	testkafka.Eventually(t, "four keys to wait", func() bool {
		status := m.Status()
		return len(m.Waiting(10)) == 4 && status.Topics[0].Finished > 3900 && len(status.LastRebalances) > 0
	})
	return m.Consumer
}

func get(page http.Handler, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	page.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func TestKeysAndErrorsAppearOnlyIfAskedForAndOnlyAsText(t *testing.T) {
	t.Parallel()
	c := incident(t, 3, hostile+"\u202e\xff")
	for _, target := range []string{"/", "/?format=json"} {
		plain := get(statuspage.New(c, statuspage.Options{}), http.MethodGet, target).Body.String()
		if strings.Contains(plain, "img") || strings.Contains(plain, "u-7") || strings.Contains(plain, "locked") || !strings.Contains(plain, "permanent") {
			t.Errorf("%s shows:\n%s", target, plain)
		}
		shown := get(statuspage.New(c, statuspage.Options{ShowKeysAndErrors: true}), http.MethodGet, target).Body.String()
		if strings.Contains(shown, "<img") || strings.Contains(shown, "\u202e") || !strings.Contains(shown, "u-7") || !strings.Contains(shown, "locked") {
			t.Errorf("%s shows:\n%s", target, shown)
		}
	}

	page := statuspage.New(c, statuspage.Options{})
	var report struct {
		State       string
		WaitingKeys int `json:"waiting_keys"`
		Errors      []struct{ Keys int }
		Topics      []struct{ Tenants, Partitions []any }
		Rebalances  []any
	}
	if err := json.NewDecoder(get(page, http.MethodGet, "/?format=json").Body).Decode(&report); err != nil {
		t.Fatal(err)
	}
	if report.State != "working" || report.WaitingKeys != 4 || fmt.Sprint(report.Errors) != "[{3} {1}]" ||
		len(report.Topics[0].Partitions) != 3 || len(report.Topics[0].Tenants) == 0 || len(report.Rebalances) == 0 {
		t.Errorf("the report is %+v", report)
	}
	if code := get(page, http.MethodPost, "/").Code; code != http.StatusMethodNotAllowed {
		t.Errorf("a POST got %d", code)
	}
}

func TestPageOfTwoThousandPartitionsStaysSmall(t *testing.T) {
	t.Parallel()
	body := get(statuspage.New(incident(t, 2000, "odd"), statuspage.Options{}), http.MethodGet, "/").Body.String()
	if rows, bars := strings.Count(body, "<tr>"), strings.Count(body, "<i "); rows > 50 || bars != 2000 || len(body) > 100<<10 {
		t.Errorf("the page has %d rows, %d bars and %d bytes", rows, bars, len(body))
	}
}

func TestBrowserShowsUsersBytesAsText(t *testing.T) {
	if *browser == "" {
		t.Skip("needs -browser")
	}
	for partitions, key := range map[int]string{6: "u-deleted", 2000: hostile} {
		server := httptest.NewServer(statuspage.New(incident(t, partitions, key), statuspage.Options{ShowKeysAndErrors: true}))
		defer server.Close()
		render := func(action string) string {
			args := []string{
				"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
				"--disable-sync", "--user-data-dir=" + t.TempDir(), "--window-size=1100,870", "--hide-scrollbars", action, server.URL,
			}
			if os.Geteuid() == 0 {
				args = append(args, "--no-sandbox")
			}
			out, err := exec.CommandContext(testkafka.Context(t), *browser, args...).Output()
			if err != nil {
				t.Fatal(err)
			}
			return string(out)
		}
		if dom := render("--dump-dom"); !strings.Contains(dom, "<title>working") || strings.Contains(dom, "<img") || !strings.Contains(dom, "no such upload") {
			t.Errorf("the document is:\n%s", dom)
		}
		if *picture != "" {
			render(fmt.Sprintf("--screenshot=%s-%d.png", *picture, partitions))
		}
	}
}
