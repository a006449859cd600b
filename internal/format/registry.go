package format

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/sync/singleflight"

	"penstock/internal/format/jsonschema"
)

const (
	maxSchemas    = 4096
	maxReferences = 256
	fetchTimeout  = 3 * requestTimeout
	// An id that is unknown now may be given out later.
	unknownLifetime = 5 * time.Second
)

// Registry holds the schemas that have been asked for.
type Registry struct {
	fetches singleflight.Group

	mu      sync.RWMutex
	config  *RegistryConfig
	schemas map[schemaID]*schema
}

// schema is a compiled schema, or why an id has none.
type schema struct {
	format Format
	// codec is for Avro and Protobuf, and jsonSchema for JSON.
	codec
	jsonSchema *jsonschema.Schema

	err     error
	expires time.Time // zero for never
}

// schemaID is a GUID, or a number and what decides its context.
type schemaID struct {
	guid        string
	number      int
	topic, part string
	// inSubject asks only whether the subject has the schema as a version.
	inSubject bool
}

func (id schemaID) String() string {
	if id.guid != "" {
		return id.guid
	}
	return strconv.Itoa(id.number)
}

// subject is empty if it is not known.
func (id schemaID) subject() string {
	if id.topic == "" {
		return ""
	}
	return id.topic + "-" + id.part
}

// reference is a schema that another needs, under the name by which it does.
type reference struct{ name, text string }

// Configure takes a loaded config, or nil for none. Schemas are kept for as
// long as the address is the same, since an id never changes its meaning.
func (r *Registry) Configure(config *RegistryConfig) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.config == nil || config == nil || r.config.URL != config.URL {
		r.schemas = map[schemaID]*schema{}
	}
	r.config = config
}

// Configured reports whether there is a registry to ask.
func (r *Registry) Configured() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.config != nil
}

func (r *Registry) schema(ctx context.Context, id schemaID) (*schema, error) {
	r.mu.RLock()
	config, known := r.config, r.schemas[id]
	r.mu.RUnlock()
	if known != nil && (known.expires.IsZero() || time.Now().Before(known.expires)) {
		return known, known.err
	}
	if config == nil {
		return nil, fmt.Errorf("%w: this proxy's config has no schema_registry", ErrUnavailable)
	}
	// What was so stays so until the registry says otherwise, and holds up no record meanwhile.
	stale := id.inSubject && known != nil && known.err == nil
	if stale {
		r.store(config, id, &schema{expires: time.Now().Add(unknownLifetime)})
	}
	fetched := r.fetches.DoChan(fmt.Sprint(id, " ", id.subject(), " ", id.inSubject), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
		defer cancel()
		found, err := fetchSchema(ctx, config.client, id)
		if err == nil {
			r.store(config, id, found)
		}
		return found, err
	})
	if stale {
		return known, nil
	}
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, context.Cause(ctx))
	case result := <-fetched:
		if result.Err != nil {
			return nil, fmt.Errorf("%w: asking for schema %s: %w", ErrUnavailable, id, result.Err)
		}
		found, _ := result.Val.(*schema)
		return found, found.err
	}
}

func (r *Registry) store(from *RegistryConfig, id schemaID, found *schema) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.config == nil || r.config.URL != from.URL {
		return
	}
	for other := range r.schemas {
		if len(r.schemas) < maxSchemas {
			break
		}
		delete(r.schemas, other)
	}
	r.schemas[id] = found
}

// fetchSchema fails only where the registry did not give a clear answer.
func fetchSchema(ctx context.Context, client *sr.Client, id schemaID) (*schema, error) {
	if id.inSubject {
		return fetchRegistration(ctx, client, id)
	}
	root, err := lookUp(ctx, client, id)
	if isNotFound(err) {
		return &schema{err: fmt.Errorf("the schema registry has no schema %s", id), expires: time.Now().Add(unknownLifetime)}, nil
	} else if err != nil {
		return nil, err
	}
	if root.Schema.Schema == "" {
		return nil, errors.New("the answer holds no schema")
	}
	walk := referenceWalk{client: client, seen: map[string]bool{}}
	if err := walk.follow(ctx, root); errors.Is(err, errTooManyReferences) || isNotFound(err) {
		return &schema{err: fmt.Errorf("schema %s cannot be used: %w", id, err), expires: time.Now().Add(unknownLifetime)}, nil
	} else if err != nil {
		return nil, err
	}
	found := new(schema)
	if err := found.compile(root.Schema, walk.found); err != nil {
		found.err = fmt.Errorf("schema %s cannot be used: %w", id, err)
	}
	return found, nil
}

func (s *schema) compile(root sr.Schema, references []reference) (err error) {
	// The libraries get text that no compiler has checked, and one schema must not end the proxy.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its parser panicked: %v", cause)
		}
	}()
	switch s.format = JSON; root.Type {
	case sr.TypeAvro:
		s.format = Avro
		s.codec, err = newAvroCodec(root.Schema, references)
	case sr.TypeProtobuf:
		s.format = Protobuf
		s.codec, err = newProtobufCodec(root.Schema, references)
	case sr.TypeJSON:
		s.jsonSchema, err = compileJSONSchema(root.Schema, references)
	}
	return err
}

// lookUp asks under the subject, as Confluent's readers do, so that the registry
// searches its contexts. Some registries then know only that subject's ids, and
// a schema may be under any, so it asks again without.
func lookUp(ctx context.Context, client *sr.Client, id schemaID) (found sr.SubjectSchema, err error) {
	if id.guid != "" {
		return lookUpGUID(ctx, client, id.guid)
	}
	// SchemaByID would drop the answer's subject, which names the context.
	path := "/schemas/ids/" + id.String()
	if subject := id.subject(); subject != "" {
		if err = client.Do(sr.WithParams(ctx, sr.Subject(subject)), http.MethodGet, path, nil, &found); !isNotFound(err) {
			return found, err
		}
	}
	err = client.Do(ctx, http.MethodGet, path, nil, &found)
	return found, err
}

// lookUpGUID also asks for the context if references need it, since that answer names no subject.
func lookUpGUID(ctx context.Context, client *sr.Client, guid string) (sr.SubjectSchema, error) {
	found, err := client.SchemaByGUID(ctx, guid)
	if err != nil || len(found.References) == 0 {
		return found, err
	}
	ids, err := client.SchemaIDsByGUID(ctx, guid)
	if response, ok := errors.AsType[*sr.ResponseError](err); ok && response.StatusCode == http.StatusNotFound {
		return found, nil // a registry with no contexts
	}
	if len(ids) > 0 && !slices.ContainsFunc(ids, func(id sr.ContextID) bool { return id.Context == "." }) {
		found.Subject = ":" + ids[0].Context + ":"
	}
	return found, err
}

// isNotFound needs one of the registry's own error codes. A bare 404 may come from anything in
// between, or from a wrong path.
func isNotFound(err error) bool {
	response, ok := errors.AsType[*sr.ResponseError](err)
	return ok && response.StatusCode == http.StatusNotFound &&
		slices.Contains([]int{sr.ErrSchemaNotFound.Code, sr.ErrSubjectNotFound.Code, sr.ErrVersionNotFound.Code}, response.ErrorCode)
}

var errTooManyReferences = fmt.Errorf("it refers to more than %d others", maxReferences)

type referenceWalk struct {
	client *sr.Client
	seen   map[string]bool
	// found has each schema after those that it needs.
	found []reference
}

func (w *referenceWalk) follow(ctx context.Context, from sr.SubjectSchema) error {
	for _, named := range from.References {
		if w.seen[named.Name] {
			continue
		}
		if w.seen[named.Name] = true; len(w.seen) > maxReferences {
			return errTooManyReferences
		}
		// A version that was deleted softly still serves the schemas that refer to it.
		subject := inContextOf(from.Subject, named.Subject)
		other, err := w.client.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), subject, named.Version)
		if err == nil {
			other.Subject = inContextOf(subject, other.Subject)
			err = w.follow(ctx, other)
		}
		if err != nil {
			return err
		}
		w.found = append(w.found, reference{named.Name, other.Schema.Schema})
	}
	return nil
}

// inContextOf puts a subject that names no context, as ":.team:orders" does, in its parent's.
func inContextOf(parent, subject string) string {
	if !strings.HasPrefix(parent, ":.") || strings.HasPrefix(subject, ":.") {
		return subject
	}
	name, _, _ := strings.Cut(parent[1:], ":")
	return ":" + name + ":" + subject
}
