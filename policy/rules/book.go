package rules

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"sync/atomic"

	"penstock/internal/format"
	"penstock/internal/ruleset"
	"penstock/internal/ruleset/action"
	"penstock/internal/setting"
)

// Book is a compiled Config. It holds plug-ins and stylesheets, which are closed
// when its last user has let go.
type Book struct {
	limits      Limits
	rulesets    ruleset.Book
	inspections []*inspection
	// files stands for the contents of the files that were read.
	files [sha256.Size]byte

	users   atomic.Int64
	closers []func() error
}

// Materials is what a Config is compiled with.
type Materials struct {
	ReadFile    func(path string) ([]byte, error)
	Plugins     []Plugin
	HasRegistry bool
}

// Compile fills in defaults, reads files and builds plug-ins, and reports the
// first mistake. The caller closes the Book.
func (c *Config) Compile(materials Materials) (*Book, error) {
	b := &Book{}
	b.users.Store(1)
	if err := b.compile(c, materials); err != nil {
		_ = b.Close() // the mistake matters more
		return nil, err
	}
	return b, nil
}

func (b *Book) compile(c *Config, materials Materials) (err error) {
	if err := c.Limits.validate(); err != nil {
		return setting.Under(err, "rule_limits")
	}
	b.limits = c.Limits
	b.rulesets, err = ruleset.Compile(c.Rulesets, action.Tools{
		ReadFile: func(path string) ([]byte, error) {
			content, err := materials.ReadFile(path)
			b.files = sha256.Sum256(append(b.files[:], content...))
			return content, err
		},
		NewPlugin: func(name string, settings map[string]string) (action.Action, error) {
			return b.newPlugin(materials.Plugins, name, settings)
		},
		AtClose: func(closer func() error) { b.closers = append(b.closers, closer) },
	})
	if err != nil {
		return setting.Under(err, "rulesets")
	}
	for at := range c.Inspect {
		if err = c.Inspect[at].validate(c.Inspect[:at], materials.HasRegistry); err == nil {
			err = b.addInspection(c.Inspect[at])
		}
		if err != nil {
			return setting.Under(err, "inspect", at)
		}
	}
	return nil
}

func (b *Book) addInspection(config Inspection) (err error) {
	i := &inspection{Inspection: config, book: b}
	if config.Ruleset != nil {
		if i.list, err = b.rulesets.List(*config.Ruleset); err != nil {
			return setting.Under(err, "ruleset")
		}
	}
	for at, pattern := range config.FromHeader {
		if b.rulesets.Matching([]setting.Pattern{pattern}).Empty() {
			return setting.Under(errors.New("no ruleset has such a name"), "from_header", at)
		}
	}
	askable, remote := b.rulesets.Matching(config.FromHeader), format.Decoder{Format: config.Format}.Remote()
	if setter := cmp.Or(i.list.BodySetter(), askable.BodySetter()); remote && setter != "" {
		return setting.Invalid("format", "the ruleset %s sets the body, which would then no longer be %s; it may only match, and set headers", setter, config.Format)
	}
	i.light = i.list.Light() && askable.Empty() && !remote
	b.inspections = append(b.inspections, i)
	return nil
}

// Files is a digest of the templates and stylesheets.
func (b *Book) Files() []byte { return b.files[:] }

// Borrow keeps the book open until the caller closes it too. It reports false if it is closed.
func (b *Book) Borrow() bool {
	for users := b.users.Load(); users > 0; users = b.users.Load() {
		if b.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
	return false
}

// Close lets go of the book, which may be nil.
func (b *Book) Close() (err error) {
	if b != nil && b.users.Add(-1) == 0 {
		for _, closer := range b.closers {
			err = errors.Join(err, closer())
		}
	}
	return err
}

// inspectionOf gives nil for a topic that has none. It does not allocate.
func (b *Book) inspectionOf(topic string) *inspection {
	for _, i := range b.inspections {
		if i.Topic.Match(topic) {
			return i
		}
	}
	return nil
}
