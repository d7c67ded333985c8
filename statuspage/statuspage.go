// Package statuspage serves a consumer's state as a web page, to mount beside its probes:
//
//	mux.Handle("/debug/keyweir", statuspage.New(c, statuspage.Options{}))
//
// The page is read-only, refreshes itself, and needs no script or other file. With
// "?format=json", or an Accept header that starts with application/json, it answers in JSON.
package statuspage

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/keyweir/keyweir/consumer"
)

// Options are a page's settings.
type Options struct {
	// ShowKeysAndErrors adds record keys and the texts of errors, which can hold
	// users' data. Default: records are named by offset, and errors by their kind.
	ShowKeysAndErrors bool
}

//go:embed page.html
var source string

var page = template.Must(template.New("page").Funcs(template.FuncMap{"count": count, "bytes": size, "age": age, "rate": rate}).Parse(source))

// reuseFor keeps many viewers from costing the consumer more than one.
const reuseFor = time.Second

type handler struct {
	c    *consumer.Consumer
	opts Options

	mu   sync.Mutex // guards last
	last *report
}

// New returns the page of c.
func New(c *consumer.Consumer, opts Options) http.Handler { return &handler{c: c, opts: opts} }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
		return
	}
	var body bytes.Buffer
	var err error
	contentType := "text/html; charset=utf-8"
	if r.URL.Query().Get("format") == "json" || strings.HasPrefix(r.Header.Get("Accept"), "application/json") {
		contentType, err = "application/json", json.NewEncoder(&body).Encode(h.report())
	} else {
		err = page.Execute(&body, h.report())
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	_, _ = body.WriteTo(w) // a viewer that has left needs no answer
}

func (h *handler) report() *report {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.last == nil || time.Since(h.last.Time) >= reuseFor {
		h.last = newReport(h.c, h.opts, h.last)
	}
	return h.last
}
