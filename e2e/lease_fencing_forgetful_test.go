//go:build kafka && long

package e2e

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/e2e/harness"
	"penstock/e2e/internal/kraft"
)

func TestLeaseFencingOnABrokerThatForgetsAndChecksRights(t *testing.T) {
	s, _ := suite.BeginAlone(t, kraft.Config{Properties: map[string]string{
		"producer.id.expiration.check.interval.ms": "200",
		"authorizer.class.name":                    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"allow.everyone.if.no.acl.found":           "true",
	}})
	r := newFencingRig(t, s, "")
	thaw := r.fencingLeader(r.a.Addr).stall(-1, 0)
	// The broker forgets a producer a day after its last record's timestamp.
	backfill := s.Franz(leaseConn(r.b, "next"), kgo.DefaultProduceTopic(r.topic))
	write := func(value string) {
		record := &kgo.Record{Value: []byte(value), Timestamp: time.Now().Add(-25 * time.Hour)}
		harness.Must(t, backfill.ProduceSync(s.Context(), record).FirstErr())
		s.Until("the broker to forget the stamp", func() bool { return len(r.stamps()) == 0 })
	}
	write("b0")
	write("b1")
	// This is the limit that docs/fencing.md states. The holder has to survive it.
	thaw(nil)
	write("b2")
	r.expectLog(r.topic, "a0", "a1", "b0", "b1", fencingLate(), "b2")

	// A client that may only describe a transactional id cannot put it on record.
	r.topic = s.Topic("ledger.rights", 1)
	acl := kadm.NewACLs().Allow("User:ANONYMOUS").AllowHosts("*").TransactionalIDs("theirs").
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe)
	_, err := s.Admin.CreateACLs(s.Context(), acl)
	harness.Must(t, err)
	s.Until("the ACL", func() bool {
		reply, _ := r.fencingDirect().wire.Ask(&kmsg.InitProducerIDRequest{Version: 1, TransactionalID: new("theirs"), TransactionTimeoutMillis: 10_000})
		return reply.(*kmsg.InitProducerIDResponse).ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code
	})
	mistaken, grants := r.fencingLeader(r.a.Addr), r.a.Metric("penstock_lease_grants_total")
	mistaken.transactionalID = new("theirs")
	mistaken.write(7, 0, 0, "mistaken", kerr.TransactionalIDAuthorizationFailed)
	if r.a.Metric("penstock_lease_grants_total") != grants {
		t.Error("the write took a lease")
	}
}
