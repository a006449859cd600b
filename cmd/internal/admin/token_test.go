package admin

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"penstock/feature/api"
	"penstock/internal/testkit"
)

func TestALockedServerRefusesEveryRouteButThePublicOnes(t *testing.T) {
	s := startTestServer(t, Config{})
	config := *s.config.Load()
	config.RequireToken()
	s.Configure(config)
	refused := 0
	for _, r := range s.Routes() {
		if r.Access == api.Anyone {
			continue
		}
		path := strings.NewReplacer("{", "", "...}", "", "}", "").Replace(r.Path)
		for _, attempt := range [][2]string{{"", ""}, {"", adminToken}, {"?ticket=" + new(Token).ticket("9999999999"), ""}} {
			got := s.open(r.Method+" "+path+attempt[0], attempt[1])
			body, _ := io.ReadAll(got.Body)
			if refused++; got.StatusCode != http.StatusUnauthorized || !strings.Contains(string(body), "add one as admin.tokens") {
				t.Errorf("%s %s%s answers %d %s", r.Method, path, attempt[0], got.StatusCode, body)
			}
		}
	}
	if got := s.open("GET /healthz", ""); refused == 0 || got.StatusCode != http.StatusOK {
		t.Errorf("after %d refusals, /healthz answers %d", refused, got.StatusCode)
	}
}

func TestATicketOpensOnlyWatchesForAShortWhileWithItsTokensRights(t *testing.T) {
	issuer, s := startTestServer(t, Config{Tokens: threeTokens()}), startTestServer(t, Config{Tokens: threeTokens()})
	_, body := issuer.expect(200, "expires", "POST /v1/tickets", ordersToken)
	var issued struct{ Ticket string }
	if err := json.Unmarshal([]byte(body), &issued); err != nil || strings.Contains(body, ordersToken) {
		t.Fatalf("got %s, %v", body, err)
	}
	expiry, signature, _ := strings.Cut(issued.Ticket, ".")
	s.expect(200, "orders", "GET /v1/things/orders.eu/watch?ticket="+issued.Ticket, "")
	s.expect(403, "no rights", "GET /v1/things/ledger/watch?ticket="+issued.Ticket, "")
	s.expect(401, "a token is required", "GET /v1/things?ticket="+issued.Ticket, "")
	s.expect(401, "a token is required", "POST /v1/tickets?ticket="+issued.Ticket, "")
	s.expect(401, "is not from", "GET /v1/things/orders.eu/watch?ticket="+expiry+"0."+signature, "")
	s.expect(401, "has expired", "GET /v1/things/orders.eu/watch?ticket="+threeTokens()[2].ticket("1700000000"), "")
	s.Configure(Config{Tokens: threeTokens()[:2], Timeout: s.config.Load().Timeout})
	s.expect(401, "is not from", "GET /v1/things/orders.eu/watch?ticket="+issued.Ticket, "")
}

func TestAnEventIDRenewsItsTicketForTheSameWatchAlone(t *testing.T) {
	first, s := startTestServer(t, Config{Tokens: threeTokens()}), startTestServer(t, Config{Tokens: threeTokens()})
	token, expiry := threeTokens()[2], time.Now().Unix()+2
	query := "/watch?ticket=" + token.ticket(strconv.FormatInt(expiry, 10))
	watch := "GET /v1/things/orders.eu" + query
	headers, _ := first.expect(200, "orders", watch, "")
	id := headers.Get("Event-ID")
	testkit.Eventually(t, "the ticket's end", func() bool { return time.Now().Unix() >= expiry })
	s.expect(401, "has expired", watch, "")
	s.expect(200, "orders", watch, "", "Last-Event-ID", id)
	s.expect(401, "has expired", "GET /v1/things/orders.us"+query, "", "Last-Event-ID", id)
	s.expect(401, "has expired", watch, "", "Last-Event-ID", strings.Replace(id, "~", "~9", 1))
	lapsed := (&call{target: strings.TrimPrefix(watch, "GET ")}).renewalUntil("1700000000", token.sign)
	s.expect(401, "has expired", watch, "", "Last-Event-ID", "7~"+lapsed)
	s.Configure(Config{Tokens: threeTokens()[:2], Timeout: s.config.Load().Timeout})
	s.expect(401, "is not from", watch, "", "Last-Event-ID", id)
}
