package routing

import (
	"cmp"
	"time"

	"penstock/internal/backoff"
	"penstock/internal/setting"
)

// Reaction is what a route does about a failure.
type Reaction string

// The reactions.
const (
	Ignore       Reaction = "ignore"
	RetryMessage Reaction = "retry_message"
	RetryStream  Reaction = "retry_stream"
	Rollback     Reaction = "rollback"
)

// Policy is the handling of one kind of failure.
type Policy struct {
	Reaction Reaction `yaml:"reaction,short"`
	// MaxRetries is nil for no limit.
	MaxRetries *int          `yaml:"max_retries"`
	MinBackoff time.Duration `yaml:"min_backoff"`
	MaxBackoff time.Duration `yaml:"max_backoff"`
	Finally    Reaction      `yaml:"finally"`
}

// After gives the reaction to a failure that follows so many retries.
func (p Policy) After(retries int) Reaction {
	if p.MaxRetries != nil && retries >= *p.MaxRetries {
		return p.Finally
	}
	return p.Reaction
}

// Endless reports whether the policy retries for as long as it takes.
func (p Policy) Endless() bool {
	return p.MaxRetries == nil && p.retries()
}

// Backoff is the pause after a failure that follows so many retries.
func (p Policy) Backoff(retries int) time.Duration {
	return backoff.Policy{First: p.MinBackoff, Max: p.MaxBackoff}.Delay(retries)
}

func (p *Policy) validateForRecords() error {
	const defaultRetries = 3
	err := cmp.Or(setting.Choose("reaction", &p.Reaction, Rollback, Ignore, RetryMessage, RetryStream), p.validateRetries())
	if err != nil || !p.retries() {
		return err
	}
	p.MaxRetries = cmp.Or(p.MaxRetries, new(defaultRetries))
	return setting.Choose("finally", &p.Finally, Rollback, Ignore)
}

func (p *Policy) validateForSinks() error {
	if p.Reaction == Ignore || p.Finally == Ignore {
		return setting.Invalid("reaction", "a sink that is down cannot be ignored, which would drop every record; retry, or use rollback")
	}
	err := cmp.Or(setting.Choose("reaction", &p.Reaction, RetryMessage, RetryStream, Rollback), p.validateRetries())
	switch {
	case err != nil || !p.retries():
		return err
	case p.MaxRetries != nil:
		return setting.Choose("finally", &p.Finally, Rollback)
	case p.Finally != "":
		return setting.Invalid("finally", "is never reached without max_retries; set that too")
	}
	return nil
}

func (p *Policy) retries() bool { return p.Reaction == RetryMessage || p.Reaction == RetryStream }

func (p *Policy) validateRetries() error {
	if !p.retries() {
		if *p != (Policy{Reaction: p.Reaction}) {
			return setting.Invalid("reaction", "%s does not retry; use retry_message or retry_stream, or remove the other keys", p.Reaction)
		}
		return nil
	}
	p.MaxBackoff = cmp.Or(p.MaxBackoff, max(10*time.Second, p.MinBackoff))
	p.MinBackoff = cmp.Or(p.MinBackoff, min(100*time.Millisecond, p.MaxBackoff))
	switch {
	case p.MaxRetries != nil && *p.MaxRetries < 0:
		return setting.Invalid("max_retries", "must not be negative")
	case p.MinBackoff <= 0 || p.MinBackoff > p.MaxBackoff:
		return setting.Invalid("min_backoff", "use more than zero, and at most max_backoff, which is %v", p.MaxBackoff)
	case p.MaxBackoff > time.Hour:
		return setting.Invalid("max_backoff", "use at most 1h")
	}
	return nil
}
