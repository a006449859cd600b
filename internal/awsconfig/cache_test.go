package awsconfig

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// source gives keys that are named by the number of the fetch.
type source struct {
	*Cache
	t           *testing.T
	calls       atomic.Int32
	down, stuck atomic.Bool
}

func newSource(t *testing.T, lifetime time.Duration) *source {
	s := &source{Cache: NewCache(Identity{}), t: t}
	s.fetch = func(ctx context.Context, _ string) (Keys, error) {
		id := fmt.Sprint(s.calls.Add(1))
		if s.stuck.Load() {
			<-ctx.Done()
			return Keys{}, ctx.Err()
		}
		if s.down.Load() {
			return Keys{}, errors.New("down")
		}
		return Keys{Credentials: aws.Credentials{AccessKeyID: id, SecretAccessKey: "s", CanExpire: lifetime > 0, Expires: time.Now().Add(lifetime)}}, nil
	}
	return s
}

// after moves the test's clock on, and expects a key's name or an error's text.
func (s *source) after(pause time.Duration, want string, calls int32) {
	s.t.Helper()
	time.Sleep(pause)
	keys, err := s.Get(s.t.Context(), "")
	got := keys.AccessKeyID
	if err != nil {
		got = err.Error()
	}
	if got != want || s.calls.Load() != calls {
		s.t.Errorf("got %q after %d fetches, want %q after %d", got, s.calls.Load(), want, calls)
	}
}

func TestKeysAreRenewedAtHalfTheirLifeAndKeptWhileThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, time.Hour)
		s.after(0, "1", 1)
		s.after(29*time.Minute, "1", 1)
		s.after(time.Minute, "2", 2)
		s.down.Store(true)
		s.after(30*time.Minute, "2", 3)
		s.after(0, "2", 3)
		s.after(28*time.Minute, "2", 4)
		s.after(time.Minute, "down", 5)
		s.after(0, "down", 5)
		s.down.Store(false)
		s.after(retryInterval, "6", 6)
	})
}

func TestKeysWithNoExpiryAreReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, 0)
		s.after(0, "1", 1)
		s.after(rereadInterval/2, "1", 1)
		s.after(rereadInterval/2, "2", 2)
	})
}

func TestASourceThatHangsHoldsNobodyLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSource(t, time.Hour)
		s.after(0, "1", 1)
		s.stuck.Store(true)
		start := time.Now()
		if s.after(30*time.Minute, "1", 2); time.Since(start) != 30*time.Minute+2*time.Second {
			t.Errorf("the old keys came after %v", time.Since(start))
		}
		time.Sleep(time.Hour)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := s.Get(ctx, ""); err == nil || err.Error() != "waiting for AWS credentials: context deadline exceeded" {
			t.Errorf("a caller with little time got %v", err)
		}
		s.after(0, "context deadline exceeded", 3)
	})
}
