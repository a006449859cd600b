package lease

import (
	"context"
	"errors"
	"strings"
	"testing"

	"penstock/feature/api/apitest"
	"penstock/policy/lease/internal/leasing"
)

// revokeOrPretend answers with what it was asked, so that a test can see that.
func revokeOrPretend(_ context.Context, topic string, partition int32, by string) ([]leasing.Status, error) {
	switch topic {
	case "idle":
		return nil, nil
	case "unreachable":
		return nil, errors.New("the control log is not available")
	}
	return []leasing.Status{{Topic: topic, Partition: partition, Holder: by}}, nil
}

func TestACallerSeesAndRevokesOnlyTheLeasesOfItsTopics(t *testing.T) {
	routes := server{revoke: revokeOrPretend, list: func() ([]leasing.Status, error) {
		return []leasing.Status{{Topic: "ledger"}, {Topic: "orders.eu"}}, nil
	}}.routes()
	ops, orders := apitest.As(t, routes, "ops"), apitest.As(t, routes, "orders", "orders.*")
	ops.Expect(200, "ledger", "GET /v1/leases")
	if body := orders.Expect(200, "orders.eu", "GET /v1/leases"); strings.Contains(body, "ledger") {
		t.Errorf("a token for orders.* was shown %s", body)
	}
	ops.Expect(400, "this route takes none", "GET /v1/leases?topic=a")
	orders.Expect(403, "no rights on the topic", "DELETE /v1/leases/idle/0")
	orders.Expect(200, `"topic":"orders.eu","partition":3,"holder":"orders"`, "DELETE /v1/leases/orders.eu/3")
	ops.Expect(200, `"topic":"ledger","partition":-1,"holder":"ops"`, "DELETE /v1/leases/ledger")
	ops.Expect(404, "nobody holds a lease on partition 2", "DELETE /v1/leases/idle/2")
	ops.Expect(503, "the control log is not available", "DELETE /v1/leases/unreachable")
	for _, path := range []string{"ledger/-1", "ledger/all", "ledger/4294967296", "ledger%2F0", "led*", "ledger?partition=1"} {
		ops.Expect(400, "", "DELETE /v1/leases/"+path)
	}
}
