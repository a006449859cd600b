// Package ruleset compiles rulesets and lists of them, and runs them on a record.
// What is compiled is safe for any goroutine.
package ruleset

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"penstock/internal/ruleset/action"
	"penstock/internal/setting"
)

// Code is the result of a ruleset or a list.
type Code int

// The results. After a miss or a failure the record is unchanged.
const (
	Hit     Code = 0
	Miss    Code = 1
	Failure Code = -1
)

// Config is one ruleset.
type Config struct {
	Name    string          `yaml:"name"`
	Match   *Match          `yaml:"match"`
	Actions []action.Config `yaml:"actions"`
}

// Ruleset is a compiled Config.
type Ruleset struct {
	name    string
	match   test
	actions []action.Compiled
	// light means that its time is in proportion to the record's size, and small.
	light bool
}

// Book has the rulesets by name.
type Book map[string]*Ruleset

// Compile reports the first mistake, under its place in the list.
func Compile(configs []Config, tools action.Tools) (Book, error) {
	book := Book{}
	for i, config := range configs {
		compiled, err := config.compile(tools)
		if err == nil && book[config.Name] != nil {
			err = setting.Invalid("name", "%q names an earlier ruleset too", config.Name)
		}
		if book[config.Name] = compiled; err != nil {
			return nil, setting.Under(err, i)
		}
	}
	return book, nil
}

func (c Config) compile(tools action.Tools) (_ *Ruleset, err error) {
	if !regexp.MustCompile(`^[\w.-]{1,128}$`).MatchString(c.Name) {
		return nil, setting.Invalid("name", "give a name of up to 128 ASCII letters, digits, '.', '_' and '-'")
	}
	r := &Ruleset{name: c.Name, actions: make([]action.Compiled, len(c.Actions)), light: len(c.Actions) == 0}
	if c.Match != nil {
		if r.match, err = c.Match.compile(); err != nil {
			return nil, setting.Under(err, "match")
		}
		r.light = r.light && c.Match.Expr != ""
	}
	for i, config := range c.Actions {
		if r.actions[i], err = config.Compile(tools); err != nil {
			return nil, setting.Under(err, "actions", i)
		}
	}
	return r, nil
}

// run may leave a record half changed, which its list undoes.
func (r *Ruleset) run(ctx context.Context, w *action.Work) (code Code, err error) {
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
