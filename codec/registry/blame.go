package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir/codec/internal/malformed"
)

// ErrUnknownSchema says that the registry does not know a record's schema ID,
// or that the codec cannot read the schema it has under that ID. The package's
// documentation says when such a record counts as corrupt.
var ErrUnknownSchema = errors.New("unknown schema")

var errNotInSubject = errors.New("the subject does not hold the schema")

// blame returns cause, which kept a record from being read, if the record is at
// fault. If the registry may be, it returns an error that makes the record wait.
func (c *codec[V]) blame(ctx context.Context, id schemaID, w *writer[V], payload []byte, cause error) error {
	if w.proven.Load() || c.proven.Load() && !errors.Is(cause, malformed.Err) {
		return cause
	}
	_, err := c.inSubject.get(ctx, id)
	if err == nil {
		return cause
	}
	if !errors.Is(err, errNotInSubject) {
		return unavailable(err)
	}
	// Only the text of cause is kept, lest a caller skip the record because of what it wraps.
	return c.doubt(id, payload, fmt.Errorf("registry: %w %v: %w, and reading with it fails: %s", ErrUnknownSchema, id, err, cause.Error()))
}

// doubt makes a record wait whose ID may mean something else in another registry.
func (c *codec[V]) doubt(id schemaID, payload []byte, cause error) error {
	if c.doubts.giveUp(id, payload, c.proven.Load()) {
		return cause
	}
	return unavailable(fmt.Errorf("%w: check that the topic's producers use this registry and subject %q", cause, c.cfg.Subject))
}

// findInSubject returns no error if the subject has the schema, or had it before a soft deletion.
func (c *codec[V]) findInSubject(ctx context.Context, id schemaID) (none struct{}, _ error) {
	w, err := c.writers.get(ctx, id)
	if err != nil {
		return none, err
	}
	ctx = sr.WithParams(ctx, sr.ShowDeleted)
	if w.foreign != nil {
		err = c.cfg.Client.Do(ctx, http.MethodPost, "/subjects/"+url.PathEscape(c.cfg.Subject), w.foreign, new(foreignSchema))
	} else {
		_, err = c.cfg.Client.LookupSchema(ctx, c.cfg.Subject, w.schema)
	}
	if hasCode(err, sr.ErrSubjectNotFound) || hasCode(err, sr.ErrSchemaNotFound) || hasCode(err, sr.ErrInvalidSchema) {
		return none, errNotInSubject
	}
	if err != nil {
		return none, fmt.Errorf("registry: looking for schema %v in subject %q: %w", id, c.cfg.Subject, explain(err))
	}
	return none, nil
}
