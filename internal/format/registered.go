package format

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"penstock/internal/format/jsonschema"
)

const (
	// registeredLifetime is how long a subject is taken to have a schema, before the registry is asked again.
	registeredLifetime = time.Minute
	maxVersionPages    = 20
)

// Registered is the schema that a key or a value names, which is a version of its topic's subject.
type Registered struct {
	id     schemaID
	schema *schema
}

// Registered may wait for the registry. The schema may be of any format.
func (r *Registry) Registered(ctx context.Context, part Part) (Registered, error) {
	id, _, err := part.parse(JSON)
	if err != nil {
		return Registered{}, err
	} else if part.Topic == "" {
		return Registered{}, errors.New("the record has no topic, and so no subject; name one")
	}
	asked := id
	asked.topic, asked.part, asked.inSubject = part.Topic, part.name(), true
	if _, err := r.schema(ctx, asked); err != nil {
		return Registered{}, err
	}
	found, err := r.schema(ctx, id)
	return Registered{id, found}, err
}

// Check says why the part does not fit, and names the field. It does not wait.
func (r Registered) Check(ctx context.Context, part Part, limits jsonschema.Limits) error {
	id, message, err := part.parse(r.schema.format)
	if err != nil {
		return err
	} else if id != r.id {
		return fmt.Errorf("the %s named schema %s, and has been changed to name %s", part.name(), r.id, id)
	}
	if err := r.schema.check(ctx, message, limits); err != nil {
		return fmt.Errorf("the %s does not fit its schema, %s: %w", part.name(), id, err)
	}
	return nil
}

func (s *schema) check(ctx context.Context, message payload, limits jsonschema.Limits) error {
	if s.format == JSON {
		return s.jsonSchema.Check(ctx, message.body, limits)
	}
	if protobuf, is := s.codec.(*protobufCodec); is { // Avro's decoder names the field itself
		if err := protobuf.checkFields(message); err != nil {
			return err
		}
	}
	_, err := s.appendJSON(nil, message)
	return err
}

func compileJSONSchema(text string, references []reference) (*jsonschema.Schema, error) {
	texts := map[string]string{}
	for _, other := range references {
		texts[other.name] = other.text
	}
	return jsonschema.CompileRegistered(text, texts)
}

// fetchRegistration gives an entry with no error if the id's subject has it as a version that is not deleted.
func fetchRegistration(ctx context.Context, client *sr.Client, id schemaID) (*schema, error) {
	found, err := isRegistered(ctx, client, id)
	switch {
	case found:
		return &schema{expires: time.Now().Add(registeredLifetime)}, nil
	case err != nil && !isNotFound(err):
		return nil, err
	}
	return &schema{err: fmt.Errorf("schema %s is not registered under the subject %s", id, id.subject()), expires: time.Now().Add(unknownLifetime)}, nil
}

func isRegistered(ctx context.Context, client *sr.Client, id schemaID) (bool, error) {
	subject := id.subject()
	if id.guid == "" {
		// The registry picks the context, as it does for the schema itself.
		return hasVersion(ctx, client, id.number, subject, func(found string) bool { return found == inContextOf(found, subject) })
	}
	ids, err := client.SchemaIDsByGUID(ctx, id.guid)
	if err != nil {
		return false, err
	}
	for _, in := range ids {
		qualified := strings.TrimPrefix(":"+in.Context+":", ":.:") + subject
		if has, err := hasVersion(ctx, client, in.ID, qualified, func(found string) bool { return found == qualified }); has || err != nil && !isNotFound(err) {
			return has, err
		}
	}
	return false, nil
}

// hasVersion reads the versions that have an id. The subject in the request only finds the id's
// context: Confluent's registry answers for an id that is under any subject there.
func hasVersion(ctx context.Context, client *sr.Client, id int, subject string, wanted func(subject string) bool) (bool, error) {
	var last []sr.SubjectVersion
	for offset, pages := 0, 0; pages < maxVersionPages; offset, pages = offset+len(last), pages+1 {
		page, err := client.SchemaVersionsByID(sr.WithParams(ctx, sr.Subject(subject), sr.Offset(offset)), id)
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(page, func(v sr.SubjectVersion) bool { return wanted(v.Subject) }) {
			return true, nil
		} else if len(page) == 0 || slices.Equal(page, last) { // not every registry has pages
			return false, nil
		}
		last = page
	}
	return false, fmt.Errorf("it has over %d pages of subjects", maxVersionPages)
}
