package sow

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"penstock/feature"
	"penstock/feature/api/apitest"
	"penstock/internal/control"
	"penstock/internal/gate/copies"
	"penstock/internal/gate/fetches"
	"penstock/internal/gate/filters"
	"penstock/internal/job"
	"penstock/internal/kafka"
	"penstock/sow/internal/define"
	"penstock/sow/internal/fetch"
)

// idleTables knows the tables, but holds none and never connects.
func idleTables(t *testing.T, config ...define.Definition) server {
	t.Helper()
	own, err := kafka.New(kafka.Config{Brokers: []string{"unused.invalid:9092"}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(own.Close)
	if err := (&settings{Tables: config}).Validate(new(feature.Config)); err != nil {
		t.Fatal(err)
	}
	logger, metrics := zap.NewNop(), prometheus.NewRegistry()
	log := control.New(control.Config{Cluster: own, Logger: logger, Metrics: metrics})
	jobs := job.New(job.Config{Cluster: own, Control: log, Logger: logger, Metrics: metrics})
	book := filters.New(nil, logger, nil)
	host := &feature.Host{Filters: book, Fetches: fetches.New(own, book), Copies: copies.New(own, log, book, logger), Cluster: own, Control: log, Jobs: jobs, Logger: logger, Metrics: metrics}
	s := newServer(host, fetch.Limits{})
	s.configure(&settings{Tables: config})
	return s
}

func TestATokenLearnsNothingOfASourceThatItDoesNotCover(t *testing.T) {
	routes := idleTables(t, []define.Definition{
		{Name: "orders.sow", Source: "payments"}, {Name: "orders.latest", Source: "orders.eu"}, {Name: "ledger"},
	}...).routes()
	viewer, orders := apitest.As(t, routes, "viewer"), apitest.As(t, routes, "orders", "orders.*")
	orders.Expect(503, "holds no tables", "GET /v1/sow/orders.latest/watch")
	orders.Expect(403, "no rights", "GET /v1/sow/ledger/watch")
	viewer.Expect(200, `"source":"payments"`, "GET /v1/sow")
	list := orders.Expect(200, `"source":"orders.eu"`, "GET /v1/sow")
	if strings.Contains(list, "payments") || strings.Contains(list, "ledger") || !strings.Contains(list, "orders.sow") {
		t.Errorf("got %s", list)
	}

	// A maintainer's errors name its source.
	const withheld = "a token that covers its source"
	orders.Expect(200, withheld, "GET /v1/sow")
	orders.Expect(503, withheld, "GET /v1/sow/orders.sow")
	orders.Expect(503, withheld, "GET /v1/sow/orders.sow/keys/7")
	orders.Expect(503, "role", "GET /v1/sow/orders.latest")
	viewer.Expect(503, "role", "GET /v1/sow/orders.sow")
}
