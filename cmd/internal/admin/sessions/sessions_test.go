package sessions

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"go.uber.org/zap"

	"penstock/internal/testkit"
	"penstock/proxy"
)

func TestTheSessionThatHasBeenIdleLongestMakesRoom(t *testing.T) {
	fake, _ := testkit.SecuredKafka(t)
	pool := New(Deps{
		Logger: zap.NewNop(), Config: func() Config { return Config{Mechanism: plainText} }, Accepts: func() []Kind { return []Kind{Password} },
		Identify: func(context.Context, Credential) (*proxy.Identity, error) { return nil, nil },
		Dial: func(string, proxy.LocalClient) (net.Conn, error) {
			return new(net.Dialer).DialContext(t.Context(), "tcp", fake.ListenAddrs()[0])
		},
	})
	defer pool.Close()
	// One password beside another certificate is another credential.
	logIn := func(device int) string {
		credential := Credential{Kind: Password, User: "limited", Secret: "secret", Chain: []*x509.Certificate{{Raw: fmt.Append(nil, device)}}}
		return testkit.Must(pool.LogIn(t.Context(), credential, netip.MustParseAddrPort("127.0.0.1:1")))(t).ID()
	}
	var ids []string
	for device := range maxSessions {
		ids = append(ids, logIn(device))
	}
	logIn(0)
	for device, id := range append(ids, logIn(maxSessions)) {
		if _, kept := pool.Credential(id); kept != (device != 1) {
			t.Errorf("session %d is kept: %v", device, kept)
		}
	}
}
