package credential

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"penstock/internal/setting"
)

// numberedTokens issues 1, 2, 3 and so on, each for an hour. It has no socket, so that synctest's clock can run.
type numberedTokens struct {
	issued atomic.Int32
	down   atomic.Bool
}

func (n *numberedTokens) RoundTrip(*http.Request) (*http.Response, error) {
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	if n.down.Load() {
		answer.WriteHeader(http.StatusServiceUnavailable)
	} else {
		_, _ = fmt.Fprintf(answer, `{"access_token":"%d","expires_in":3600}`, n.issued.Add(1))
	}
	return answer.Result(), nil
}

func TestATokenIsSharedUntilHalfItsLifeAndOutlastsAReloadAndAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer, running := new(numberedTokens), new(Upstream)
		reload := func(secret setting.Secret) {
			grant := &ClientCredentials{TokenURL: "http://127.0.0.1:1", ClientID: "penstock", ClientSecret: secret}
			next := &Upstream{Identity: Identity{SASL: &SASL{Mechanism: "OAUTHBEARER", ClientCredentials: grant}}}
			if err := next.Load(files{}.read); err != nil {
				t.Fatal(err)
			}
			grant.client.Transport = issuer
			next.Inherit(running)
			running = next
		}
		after := func(pause time.Duration, want string) {
			<-time.After(pause)
			var logins sync.WaitGroup
			for range 100 {
				logins.Go(func() {
					if got, err := running.Identity.SASL.ClientCredentials.token(t.Context()); got != want {
						t.Errorf("after %v, got %q and %v, want %q", pause, got, err, want)
					}
				})
			}
			logins.Wait()
		}
		reload("first")
		after(0, "1")
		reload("first")
		after(29*time.Minute, "1")
		after(2*time.Minute, "2")
		issuer.down.Store(true)
		after(40*time.Minute, "2")
		after(10*time.Minute, "")
		issuer.down.Store(false)
		after(time.Minute, "3")
		reload("second")
		after(0, "4")
	})
}
