//go:build browser

package e2e

import (
	"net/http"
	"testing"

	"github.com/chromedp/chromedp/kb"
)

func TestConsoleSaysToAddATokenWhenTheProxyNeedsOneAndHasNone(t *testing.T) {
	s := suite.Begin(t)
	p := s.NewProxy()
	p.Configure("upstream: {identity: {sasl: {mechanism: PLAIN, username: penstock, password: unused}}}\nadmin: {tokens: []}")
	p.Launch()
	p.AwaitStatus("/healthz", http.StatusOK)
	b := openConsole(t, s, p, "")
	b.await("main", "If its config has none, add one there")
	b.fill("token", "guessed-0123456789"+kb.Enter)
	b.await("[role=alert]", "add one as admin.tokens")
}
