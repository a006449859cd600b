package admin

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/internal/control"
	"penstock/internal/gate/fetches"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/internal/setting"
	"penstock/sow"
)

// idleTables knows the tables, but holds none and never connects.
func idleTables(t *testing.T, config sow.Config) *sow.Manager {
	t.Helper()
	own, err := kafka.New(kafka.Config{Brokers: []string{"unused.invalid:9092"}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(own.Close)
	if err := config.Validate(); err != nil {
		t.Fatal(err)
	}
	logger, metrics := zap.NewNop(), prometheus.NewRegistry()
	log := control.New(control.Config{Cluster: own, Logger: logger, Metrics: metrics})
	jobs := job.New(job.Config{Cluster: own, Control: log, Logger: logger, Metrics: metrics})
	tables := sow.New(sow.Deps{Fetches: fetches.New(own), Cluster: own, Control: log, Jobs: jobs, Logger: logger, Metrics: metrics})
	tables.Configure(config, sow.Limits{})
	return tables
}

func TestATokenLearnsNothingOfASourceThatItDoesNotCover(t *testing.T) {
	s := startTestServer(t, Config{Tokens: threeTokens()})
	s.deps.Tables = idleTables(t, sow.Config{
		{Name: "orders.sow", Source: "payments"}, {Name: "orders.latest", Source: "orders.eu"}, {Name: "ledger"},
	})
	s.expect(200, `"source":"payments"`, "GET /v1/sow", readToken)
	_, list := s.expect(200, `"source":"orders.eu"`, "GET /v1/sow", ordersToken)
	if strings.Contains(list, "payments") || strings.Contains(list, "ledger") || !strings.Contains(list, "orders.sow") {
		t.Errorf("got %s", list)
	}

	// A maintainer's errors name its source.
	const withheld = "a token that covers its source"
	s.expect(200, withheld, "GET /v1/sow", ordersToken)
	s.expect(503, withheld, "GET /v1/sow/orders.sow", ordersToken)
	s.expect(503, withheld, "GET /v1/sow/orders.sow/keys/7", ordersToken)
	s.expect(503, "role", "GET /v1/sow/orders.latest", ordersToken)
	s.expect(503, "role", "GET /v1/sow/orders.sow", readToken)
}

func TestAGlobIsCoveredOnlyIfEveryTopicThatItCanMatchIs(t *testing.T) {
	token := Token{Topics: []setting.Pattern{"orders.*", "log.?"}}
	for pattern, want := range map[setting.Pattern]bool{
		"orders.eu": true, "orders.*": true, "orders.e?.*": true, "log.a": true, "log.?": true, "log.*": false, "orders*": false, "*": false, "orders?eu": false,
	} {
		if token.coversPattern(pattern) != want {
			t.Errorf("%s: want %v", pattern, want)
		}
	}
}

func TestATicketOpensOnlyWatchesForAShortWhileWithItsTokensRights(t *testing.T) {
	issuer, s := startTestServer(t, Config{Tokens: threeTokens()}), startTestServer(t, Config{Tokens: threeTokens()})
	s.deps.Tables = idleTables(t, sow.Config{{Name: "orders.sow"}, {Name: "ledger"}})
	_, body := issuer.expect(200, "expires", "POST /v1/tickets", ordersToken)
	var issued struct{ Ticket string }
	if err := json.Unmarshal([]byte(body), &issued); err != nil || strings.Contains(body, ordersToken) {
		t.Fatalf("got %s, %v", body, err)
	}
	expiry, signature, _ := strings.Cut(issued.Ticket, ".")
	s.expect(503, "holds no tables", "GET /v1/sow/orders.sow/watch?ticket="+issued.Ticket, "")
	s.expect(403, "no rights", "GET /v1/sow/ledger/watch?ticket="+issued.Ticket, "")
	s.expect(401, "a token is required", "GET /v1/sow/orders.sow?ticket="+issued.Ticket, "")
	s.expect(401, "a token is required", "POST /v1/tickets?ticket="+issued.Ticket, "")
	s.expect(401, "is not from", "GET /v1/sow/orders.sow/watch?ticket="+expiry+"0."+signature, "")
	s.expect(401, "has expired", "GET /v1/sow/orders.sow/watch?ticket="+threeTokens()[2].ticket("1700000000"), "")
	s.Configure(Config{Tokens: threeTokens()[:2], Timeout: s.config.Load().Timeout})
	s.expect(401, "is not from", "GET /v1/sow/orders.sow/watch?ticket="+issued.Ticket, "")
}
