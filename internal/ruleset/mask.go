package ruleset

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/expr"
	"penstock/internal/format"
	"penstock/internal/ruleset/internal/action"
	"penstock/internal/setting"
)

// maskTries keeps a pause of the whole process from failing a record, which its readers would then never get.
const maskTries = 2

// A Mask is a Program that changes what a reader is shown. It is good while its Catalog is open.
type Mask struct {
	program *Program
	// readsFields is set if a match has a path, and so misses whatever a value that is not JSON holds.
	readsFields bool
	hasPlugin   bool
	digest      []byte
}

// Mask reports a mistake under the key ruleset.
func (c *Catalog) Mask(config *ListConfig) (*Mask, error) {
	program, err := c.Program(config, Options{})
	if err != nil {
		return nil, err
	}
	if program.NeedsRegistry() {
		return nil, setting.Invalid("ruleset", "a schema action with registry is for writes; a mask cannot have one")
	}
	m, digest := &Mask{program: program}, sha256.New()
	digest.Write([]byte(program.list.kind))
	for _, r := range program.list.rulesets {
		r.isMask = true
		if match := r.config.Match; match != nil && match.Expr != "" {
			compiled, _ := expr.Compile(match.Expr) // it has been before
			m.readsFields = m.readsFields || compiled.Uses().Value
		}
		m.hasPlugin = m.hasPlugin || slices.ContainsFunc(r.config.Actions, func(a action.Config) bool { return a.Plugin != nil })
		if err := json.NewEncoder(digest).Encode([]any{r.config, r.files}); err != nil {
			return nil, err
		}
	}
	m.digest = digest.Sum(nil)
	return m, nil
}

// Digest is equal for masks of the same rulesets and files.
func (m *Mask) Digest() []byte { return m.digest }

// MayChangeKey reports whether a record's key may be what the mask hides.
func (m *Mask) MayChangeKey() bool { return m.hasPlugin }

// Mask runs a Mask on a record whose value is not Avro or Protobuf, and leaves it as Record.
// A miss leaves the record unchanged, and is an error only where a part that is to be hidden may remain.
func (r *Runner) Mask(ctx context.Context, m *Mask, record *kgo.Record) (result Result, _ error) {
	p := m.program
	r.Prepare(p.catalog, format.Decoder{})
	for range maskTries {
		r.Begin(record)
		timed, cancel := p.withTimeout(ctx)
		result = r.Run(timed, p)
		late := timed.Err() != nil
		if cancel(); result.Code != Failure || !late {
			break
		}
	}
	if result.Code == Failure || result.Code == Miss && p.list.kind == all && len(p.list.rulesets) > 1 {
		return result, errors.New("the record " + result.Explain())
	}
	if m.readsFields && (result.Code == Miss || p.list.kind == each || p.list.kind == first) {
		if _, body := format.Unframe(record.Value); !expr.IsJSON(body) {
			return result, errors.New("the value is not JSON, so the ruleset's match cannot tell what it holds")
		}
	}
	return result, nil
}
