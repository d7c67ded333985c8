package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/keyweir/keyweir"
)

// maxImports bounds the references followed from one schema.
const maxImports = 500

var errNoSchema = errors.New("the answer holds no schema: check the registry's URL")

func (c *codec[V]) fetchOwnID(ctx context.Context, subject string) (int, error) {
	// Looking first serves logins that may read the subject but not write it.
	found, err := c.cfg.Client.LookupSchema(ctx, subject, c.format.Schema)
	if hasCode(err, sr.ErrSubjectNotFound) || hasCode(err, sr.ErrSchemaNotFound) {
		if !c.cfg.Register {
			return 0, fmt.Errorf("registry: subject %q does not hold this schema: register it, or set Config.Register", subject)
		}
		found.ID, err = c.cfg.Client.RegisterSchema(ctx, subject, c.format.Schema, -1, -1)
	}
	if err == nil && found.ID <= 0 {
		err = errNoSchema
	}
	if err != nil {
		return 0, fmt.Errorf("registry: getting the schema's ID in subject %q: %w", subject, explain(err))
	}
	return found.ID, nil
}

func (c *codec[V]) fetchReader(ctx context.Context, id schemaID) (func([]byte) (V, error), error) {
	writer, err := c.fetchSchema(ctx, id)
	if hasCode(err, sr.ErrSchemaNotFound) {
		return nil, c.unknown(ctx, id, errors.New("it is not registered"))
	}
	var imports []string
	if err == nil && writer.Type == sr.TypeAvro {
		imports, err = c.fetchImports(ctx, writer, nil, map[sr.SubjectVersion]bool{})
	}
	if err != nil {
		return nil, fmt.Errorf("registry: fetching schema %v: %w", id, explain(err))
	}
	if writer.Type != c.format.Schema.Type {
		return nil, c.unknown(ctx, id, fmt.Errorf("it is %v, not %v", writer.Type, c.format.Schema.Type))
	}
	read, err := c.format.Reader(writer.Schema, imports)
	if err != nil {
		return nil, c.unknown(ctx, id, err)
	}
	return read, nil
}

func (c *codec[V]) fetchSchema(ctx context.Context, id schemaID) (schema sr.Schema, err error) {
	if id.guid == "" {
		schema, err = c.cfg.Client.SchemaByID(ctx, id.number)
	} else {
		var found sr.SubjectSchema
		found, err = c.cfg.Client.SchemaByGUID(ctx, id.guid)
		schema = found.Schema
	}
	if err == nil && schema.Schema == "" {
		err = errNoSchema
	}
	return schema, err
}

// fetchImports appends what schema refers to, dependencies first.
func (c *codec[V]) fetchImports(ctx context.Context, schema sr.Schema, imports []string, seen map[sr.SubjectVersion]bool) ([]string, error) {
	for _, ref := range schema.References {
		version := sr.SubjectVersion{Subject: ref.Subject, Version: ref.Version}
		if seen[version] {
			continue
		}
		if seen[version] = true; len(seen) > maxImports {
			return nil, fmt.Errorf("it refers to more than %d schemas", maxImports)
		}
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

// unknown returns ErrUnknownSchema only from a registry that has the subject.
// What any other says about an ID is no evidence against a record.
func (c *codec[V]) unknown(ctx context.Context, id schemaID, why error) error {
	if _, err := c.cfg.Client.SubjectVersions(ctx, c.cfg.Subject); err != nil {
		return fmt.Errorf("registry: cannot use schema %v (%w) or find subject %q: check the registry's URL and Config.Subject: %w", id, why, c.cfg.Subject, explain(err))
	}
	return fmt.Errorf("registry: %w %v: %w: check that the topic's producers use this registry and subject %q", ErrUnknownSchema, id, why, c.cfg.Subject)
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
