// Package ruleset matches and transforms single records. Compile makes a Catalog of the
// configured rulesets, a Program picks some of them, and a Runner runs it on one record
// after another. A Runner belongs to one goroutine, and all else is safe for any.
package ruleset

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/internal/ruleset/internal/action"
	"penstock/internal/setting"
)

// Limits bound the work that one record or batch may cause.
type Limits struct {
	MaxBatchBytes int64         `yaml:"max_batch_bytes"`
	MaxDepth      int           `yaml:"max_depth"`
	MaxRecordTime time.Duration `yaml:"max_record_time"`
}

// Validate fills in the defaults.
func (l *Limits) Validate() error {
	l.MaxBatchBytes, l.MaxDepth, l.MaxRecordTime = cmp.Or(l.MaxBatchBytes, 16<<20), cmp.Or(l.MaxDepth, 128), cmp.Or(l.MaxRecordTime, time.Second)
	switch {
	case l.MaxBatchBytes < 0 || l.MaxBatchBytes > 1<<30:
		return setting.Invalid("max_batch_bytes", "use more than zero, and at most 1 GiB")
	case l.MaxDepth < 0 || l.MaxDepth > 10_000:
		return setting.Invalid("max_depth", "use 1 to 10000")
	case l.MaxRecordTime < 0:
		return setting.Invalid("max_record_time", "must be more than zero")
	}
	return nil
}

// TimeoutError is the failure of a record that takes longer than MaxRecordTime.
func (l Limits) TimeoutError() error {
	return fmt.Errorf("its rules took longer than rule_limits.max_record_time, which is %v", l.MaxRecordTime)
}

// Env is what rulesets are compiled with.
type Env struct {
	// Limits must have been validated.
	Limits    Limits
	ReadFile  func(path string) ([]byte, error)
	NewPlugin func(name string, settings map[string]string) (Plugin, error)
	// Folder is where the relative paths of ReadFile start.
	Folder      string
	HasRegistry bool
}

// A Plugin is an action from outside this package. It is closed with its Catalog.
type Plugin interface {
	// Apply gets the body as the record's value. It may give the record another key,
	// value and headers, and must not write to those that it has.
	Apply(context.Context, *kgo.Record) error
	Close() error
}

// A Catalog is the compiled rulesets of one config. It counts its users, and closes its
// plug-ins and stylesheets after the last.
type Catalog struct {
	limits   Limits
	rulesets map[string]*ruleset
	// files is a digest of all that were read, and lastFiles of the last ruleset's.
	files, lastFiles [sha256.Size]byte

	users   atomic.Int64
	closers []func() error
}

// Compile reads files and builds plug-ins. It reports the first mistake, under its index
// in configs. The caller closes the Catalog.
func Compile(configs []Config, env Env) (*Catalog, error) {
	c := &Catalog{limits: env.Limits, rulesets: map[string]*ruleset{}}
	c.users.Store(1)
	forActions := c.actionEnv(env)
	for i, config := range configs {
		compiled, err := config.compile(forActions)
		if err == nil && c.rulesets[config.Name] != nil {
			err = setting.Invalid("name", "%q names an earlier ruleset too", config.Name)
		}
		if err != nil {
			_ = c.Close() // the mistake matters more
			return nil, setting.Under(err, i)
		}
		c.rulesets[config.Name], compiled.files, c.lastFiles = compiled, c.lastFiles, [sha256.Size]byte{}
	}
	return c, nil
}

func (c *Catalog) actionEnv(env Env) action.Env {
	atClose := func(closer func() error) { c.closers = append(c.closers, closer) }
	return action.Env{
		AtClose: atClose, ReadFile: env.ReadFile, Folder: env.Folder, HasRegistry: env.HasRegistry,
		Digest: func(content []byte) {
			c.files, c.lastFiles = sha256.Sum256(append(c.files[:], content...)), sha256.Sum256(append(c.lastFiles[:], content...))
		},
		NewPlugin: func(name string, settings map[string]string) (func(context.Context, *kgo.Record) error, error) {
			plugin, err := env.NewPlugin(name, settings)
			if err != nil {
				return nil, err
			}
			atClose(plugin.Close)
			return plugin.Apply, nil
		},
	}
}

// Limits are those that it was compiled with.
func (c *Catalog) Limits() Limits { return c.limits }

// FilesDigest changes with the contents of the templates, stylesheets and schemas.
func (c *Catalog) FilesDigest() []byte { return c.files[:] }

// Retain adds a user, who calls Close. It reports false if the Catalog is closed or nil.
func (c *Catalog) Retain() bool {
	if c == nil {
		return false
	}
	for users := c.users.Load(); users > 0; users = c.users.Load() {
		if c.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
	return false
}

// Close removes a user. The Catalog may be nil.
func (c *Catalog) Close() (err error) {
	if c != nil && c.users.Add(-1) == 0 {
		for _, closer := range c.closers {
			err = errors.Join(err, closer())
		}
	}
	return err
}

// ErrStopping means that the Catalog in force has been closed.
var ErrStopping = errors.New("this proxy is stopping")

// RetainCurrent gives the settings that are in force, with their Catalog retained. A reload
// replaces the settings before it closes their Catalog, and so is met by loading them again.
func RetainCurrent[T any](current *atomic.Pointer[T], catalogOf func(*T) *Catalog) (*T, error) {
	for {
		settings := current.Load()
		if catalogOf(settings).Retain() {
			return settings, nil
		} else if current.Load() == settings {
			return nil, ErrStopping
		}
	}
}
