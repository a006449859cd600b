package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/backoff"
)

// settleAttempts have about five seconds of pauses between them.
const settleAttempts = 16

// Backoff spaces the retries of every request of the proxy's own.
func Backoff() backoff.Policy {
	return backoff.Policy{First: 10 * time.Millisecond, Max: 500 * time.Millisecond}
}

// WhileSettling repeats try for a few seconds while Kafka calls its error retriable,
// as when news of a topic or a leader has not yet reached every broker.
func WhileSettling(ctx context.Context, try func() error) (err error) {
	for attempt := range Backoff().Attempts(ctx) {
		if err = try(); !kerr.IsRetriable(err) || attempt+1 == settleAttempts {
			break
		}
	}
	return err
}

// isTransient reports whether an error may go by itself: it is one that Kafka calls
// retriable, or none of Kafka's, as when a broker cannot be reached.
func isTransient(err error) bool {
	code, fromBroker := errors.AsType[*kerr.Error](err)
	return !fromBroker || code.Retriable
}
