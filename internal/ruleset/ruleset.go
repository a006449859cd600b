package ruleset

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"

	"penstock/internal/ruleset/internal/action"
	"penstock/internal/setting"
)

// Config is one ruleset.
type Config struct {
	Name    string          `yaml:"name"`
	Match   *Match          `yaml:"match"`
	Actions []action.Config `yaml:"actions"`
}

// ruleset is a compiled Config.
type ruleset struct {
	name    string
	match   test
	actions []action.Compiled
	// light means that its time is in proportion to the record's size, and small.
	light bool
	// isMask is set if it changes what some reader is shown.
	isMask bool
	// config and files, a digest of those that it names, are all that it was made from.
	config Config
	files  [sha256.Size]byte
}

func (c Config) compile(env action.Env) (_ *ruleset, err error) {
	if !regexp.MustCompile(`^[\w.-]{1,128}$`).MatchString(c.Name) {
		return nil, setting.Invalid("name", "give a name of up to 128 ASCII letters, digits, '.', '_' and '-'")
	}
	r := &ruleset{name: c.Name, actions: make([]action.Compiled, len(c.Actions)), light: len(c.Actions) == 0, config: c}
	if c.Match != nil {
		if r.match, err = c.Match.compile(); err != nil {
			return nil, setting.Under(err, "match")
		}
		r.light = r.light && c.Match.Expr != ""
	}
	for i, config := range c.Actions {
		if r.actions[i], err = config.Compile(env); err != nil {
			return nil, setting.Under(err, "actions", i)
		}
	}
	return r, nil
}

// run may leave a record half changed, which its list undoes.
func (r *ruleset) run(ctx context.Context, w *action.Work) (code Code, err error) {
	_ = w.Ambiguity() // what others have read is not this ruleset's failure
	defer func() {
		if cause := recover(); cause != nil {
			code, err = Failure, fmt.Errorf("it panicked: %v", cause)
		} else if ambiguity := w.Ambiguity(); ambiguity != nil {
			code, err = Failure, ambiguity
		}
	}()
	if r.match != nil {
		if matches, err := r.match(ctx, w); err != nil {
			return Failure, err
		} else if !matches {
			return Miss, nil
		}
	}
	for i, step := range r.actions {
		if err = context.Cause(ctx); err == nil {
			err = step.Run(ctx, w)
		}
		if errors.Is(err, action.ErrMiss) {
			return Miss, nil
		} else if err != nil {
			return Failure, fmt.Errorf("action %d, %s: %w", i+1, step.Kind, err)
		}
	}
	return Hit, nil
}
