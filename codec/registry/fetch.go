package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir"
)

// maxImports bounds the references followed from one schema.
const maxImports = 500

var (
	errNoSchema       = errors.New("the answer holds no schema: check the registry's URL")
	errNotRegistered  = errors.New("it is not registered")
	errUnknownKind    = errors.New("it is of a kind that this codec does not know")
	errTooManyImports = fmt.Errorf("it refers to more than %d schemas", maxImports)
	// errRefused marks an error of Encode that only another schema or Config can mend.
	errRefused = errors.New("cannot write with this schema")
)

func (c *codec[V]) fetchOwnID(ctx context.Context, subject string) (int, error) {
	// Looking first serves logins that may read the subject but not write it.
	found, err := c.cfg.Client.LookupSchema(ctx, subject, c.format.Schema)
	if hasCode(err, sr.ErrSubjectNotFound) || hasCode(err, sr.ErrSchemaNotFound) {
		if !c.cfg.Register {
			return 0, fmt.Errorf("registry: subject %q does not hold this schema: register it, or set Config.Register", subject)
		}
		found.ID, err = c.cfg.Client.RegisterSchema(ctx, subject, c.format.Schema, -1, -1)
	}
	if hasCode(err, sr.ErrIncompatibleSchema) || hasCode(err, sr.ErrInvalidSchema) || hasCode(err, sr.ErrSchemaTooLarge) {
		return 0, fmt.Errorf("registry: %w in subject %q: %w", errRefused, subject, explain(err))
	}
	if err == nil && found.ID <= 0 {
		err = errNoSchema
	}
	if err != nil {
		return 0, fmt.Errorf("registry: getting the schema's ID in subject %q: %w", subject, explain(err))
	}
	if err := c.checkRules(found.Schema, sr.SchemaRuleModeWrite); err != nil {
		return 0, fmt.Errorf("registry: %w in subject %q: %w", errRefused, subject, err)
	}
	return found.ID, nil
}

// checkRules refuses a schema whose values Confluent's clients would change in
// this direction. A handler would get ciphertext, or a secret would be sent in the clear.
func (c *codec[V]) checkRules(schema sr.Schema, direction sr.SchemaRuleMode) error {
	if c.cfg.IgnoreRules || schema.SchemaRuleSet == nil {
		return nil
	}
	for _, rule := range schema.SchemaRuleSet.DomainRules {
		if !rule.Disabled && rule.Kind == sr.SchemaRuleKindTransform && (rule.Mode == direction || rule.Mode == sr.SchemaRuleModeWriteRead) {
			return fmt.Errorf("its rule %.200q transforms values, which this codec cannot do: see Config.IgnoreRules", rule.Name)
		}
	}
	return nil
}

func (c *codec[V]) fetchWriter(ctx context.Context, id schemaID) (_ *writer[V], err error) {
	w := &writer[V]{}
	ctx = inContextOf(ctx, c.cfg.Subject)
	if err = c.fetchSchema(ctx, id, w); hasCode(err, sr.ErrSchemaNotFound) {
		return nil, fmt.Errorf("registry: %w %v: %w", ErrUnknownSchema, id, errNotRegistered)
	}
	var imports []string
	if err == nil && w.schema.Type == sr.TypeAvro && c.format.Schema.Type == sr.TypeAvro {
		imports, err = c.fetchImports(ctx, w.schema, nil, map[sr.SubjectVersion]bool{})
	}
	if err != nil && !errors.Is(err, errTooManyImports) && !errors.Is(err, errUnknownKind) {
		return nil, fmt.Errorf("registry: fetching schema %v: %w", id, explain(err))
	}
	if err == nil {
		w.read, err = c.reader(w.schema, imports)
	}
	if err != nil {
		unreadable := fmt.Errorf("registry: %w %v: %w", ErrUnknownSchema, id, err)
		w.read = func([]byte) (zero V, _ error) { return zero, unreadable }
	}
	return w, nil
}

func (c *codec[V]) reader(schema sr.Schema, imports []string) (func([]byte) (V, error), error) {
	if schema.Type != c.format.Schema.Type {
		return nil, fmt.Errorf("it is %v, not %v", schema.Type, c.format.Schema.Type)
	}
	if err := c.checkRules(schema, sr.SchemaRuleModeRead); err != nil {
		return nil, err
	}
	return c.format.Reader(schema.Schema, imports)
}

// inContextOf sends requests to the context that subject names, if it names one.
// Each context numbers its schemas apart from the others.
func inContextOf(ctx context.Context, subject string) context.Context {
	rest, qualified := strings.CutPrefix(subject, ":.")
	if name, _, ok := strings.Cut(rest, ":"); qualified && ok {
		return sr.InContext(ctx, "."+name)
	}
	return ctx
}

// foreignSchema is a schema that sr.Schema cannot hold, such as one of a type that a registry's plugin adds.
type foreignSchema struct {
	Schema     string               `json:"schema"`
	Type       string               `json:"schemaType,omitempty"`
	References []sr.SchemaReference `json:"references,omitempty"`
}

// fetchSchema sets w.schema, or else sets w.foreign and returns errUnknownKind. It decodes the
// answer itself, because the client's error for a foreign schema looks like one for an outage.
func (c *codec[V]) fetchSchema(ctx context.Context, id schemaID, w *writer[V]) error {
	path := "/schemas/ids/" + id.String()
	if id.guid != "" {
		path = "/schemas/guids/" + url.PathEscape(id.guid)
	}
	var answer []byte
	if err := c.cfg.Client.Do(ctx, http.MethodGet, path, nil, &answer); err != nil {
		return err
	}
	var loose foreignSchema
	if json.Unmarshal(answer, &loose) != nil || loose.Schema == "" {
		return errNoSchema
	}
	if err := json.Unmarshal(answer, &w.schema); err != nil {
		w.foreign = &loose
		return fmt.Errorf("%w: %.200s", errUnknownKind, err.Error())
	}
	return nil
}

// fetchImports appends what schema refers to, dependencies first.
func (c *codec[V]) fetchImports(
	ctx context.Context, schema sr.Schema, imports []string, seen map[sr.SubjectVersion]bool,
) ([]string, error) {
	for _, ref := range schema.References {
		version := sr.SubjectVersion{Subject: ref.Subject, Version: ref.Version}
		if seen[version] {
			continue
		}
		if seen[version] = true; len(seen) > maxImports {
			return nil, errTooManyImports
		}
		ctx := inContextOf(ctx, ref.Subject)
		// Old records outlive the soft deletion of their schemas.
		found, err := c.cfg.Client.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), ref.Subject, ref.Version)
		if err != nil {
			return nil, err
		}
		if imports, err = c.fetchImports(ctx, found.Schema, imports, seen); err != nil {
			return nil, err
		}
		imports = append(imports, found.Schema.Schema)
	}
	return imports, nil
}

func hasCode(err error, code *sr.Error) bool {
	response, ok := errors.AsType[*sr.ResponseError](err)
	return ok && response.ErrorCode == code.Code
}

// explain leaves out a response's body, in which a proxy may echo the login.
func explain(err error) error {
	response, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		return err
	}
	status := fmt.Sprintf("HTTP %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		return fmt.Errorf("%s: check the login in Config.Client", status)
	}
	if known := response.SchemaError(); known != nil && known != sr.ErrUnknown {
		return fmt.Errorf("%s: %w", status, known)
	}
	return errors.New(status)
}

func unavailable(err error) error { return fmt.Errorf("%w: %w", err, keyweir.ErrUnavailable) }
