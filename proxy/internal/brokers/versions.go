package brokers

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/proxy/internal/socket"
)

// No broker comes back as another release in less time.
const versionsLifetime = 2 * time.Second

// Versions knows what the brokers speak, for clients that must be told before they say who they are.
// However many of those there are, a broker gets one connection in each versionsLifetime.
type Versions struct {
	// TLS may be nil.
	TLS func() *tls.Config

	mu      sync.Mutex
	answers map[string]*versionsAnswer
}

type versionsAnswer struct {
	get func() (kmsg.ApiVersionsResponse, error)
	at  time.Time // zero until it has come
}

// Of asks the first of the addresses that answers.
func (v *Versions) Of(ctx context.Context, addresses []string) (kmsg.ApiVersionsResponse, error) {
	key := strings.Join(slices.Sorted(slices.Values(addresses)), ",")
	v.mu.Lock()
	maps.DeleteFunc(v.answers, func(_ string, a *versionsAnswer) bool { return !a.at.IsZero() && time.Since(a.at) > versionsLifetime })
	answer := v.answers[key]
	if answer == nil {
		answer = new(versionsAnswer)
		answer.get = sync.OnceValues(func() (kmsg.ApiVersionsResponse, error) {
			reply, err := v.ask(ctx, addresses)
			v.mu.Lock()
			defer v.mu.Unlock()
			if answer.at = time.Now(); err != nil {
				delete(v.answers, key)
			}
			return reply, err
		})
		if v.answers == nil {
			v.answers = map[string]*versionsAnswer{}
		}
		v.answers[key] = answer
	}
	v.mu.Unlock()
	return answer.get()
}

func (v *Versions) ask(ctx context.Context, addresses []string) (none kmsg.ApiVersionsResponse, _ error) {
	conn, err := socket.DialAny(ctx, addresses, v.TLS)
	if err != nil {
		return none, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// v3 is the first with the cluster's features, by which Java's producer chooses how to run transactions.
	reply, err := Exchange(conn, &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "penstock", ClientSoftwareVersion: "1"})
	if err == nil {
		err = kerr.ErrorForCode(reply.(*kmsg.ApiVersionsResponse).ErrorCode)
	}
	if err != nil {
		return none, fmt.Errorf("the broker at %s: %w", conn.Dialled, err)
	}
	return *reply.(*kmsg.ApiVersionsResponse), nil
}
