package stored

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"penstock/internal/leased"
)

func producer(clientID string, id int64, transactionalID string) Producer {
	return Producer{Principal: "User:ann", Address: "10.0.0.1", ClientID: clientID, ID: id, TransactionalID: transactionalID}
}

func notOnDeadProxy(s Connection) bool { return s.Proxy != "dead" }

func TestWhoCountsAsTheHolder(t *testing.T) {
	plain, idempotent, transactional := producer("app", NoID, ""), producer("app", 7, ""), producer("app", 7, "tx")
	otherPrincipal := func(p Producer) Producer { p.Principal = "User:bob"; return p }
	otherAddress := func(p Producer) Producer { p.Address = "10.0.0.2"; return p }
	overHTTP := func(principal string, id int64) Producer {
		return Producer{Principal: principal, ClientID: leased.HTTPClientID, ID: id}
	}
	const unnamed = "Mechanism:OAUTHBEARER"
	first, dead := Connection{"a", 1, 0}, Connection{"dead", 1, 0}
	sameBroker, otherBroker, bootstrap := Connection{"b", 2, 0}, Connection{"b", 2, 1}, Connection{"b", 2, -1}
	for name, c := range map[string]struct {
		holder  Producer
		conn    Connection
		attempt Attempt
		want    Outcome
	}{
		"same producer id from anywhere":       {idempotent, first, Attempt{Producer: otherAddress(producer("x", 7, "")), Connection: sameBroker}, Join},
		"another producer id":                  {idempotent, first, Attempt{Producer: producer("app", 8, ""), Connection: otherBroker}, Refuse},
		"same producer id, other user":         {idempotent, first, Attempt{Producer: otherPrincipal(idempotent), Connection: otherBroker}, Refuse},
		"new id on the same connection":        {idempotent, first, Attempt{Producer: producer("app", 8, ""), Connection: first}, Join},
		"other client on that connection":      {idempotent, first, Attempt{Producer: producer("x", 8, ""), Connection: first}, Refuse},
		"one user over HTTP":                   {overHTTP("User:ann", 7), first, Attempt{Producer: overHTTP("User:ann", 8), Connection: sameBroker}, Join},
		"unnamed users over HTTP":              {overHTTP(unnamed, 7), first, Attempt{Producer: overHTTP(unnamed, 8), Connection: sameBroker}, Refuse},
		"plain against idempotent":             {idempotent, first, Attempt{Producer: plain, Connection: otherBroker}, Refuse},
		"idempotent against plain":             {plain, first, Attempt{Producer: idempotent, Connection: otherBroker}, Refuse},
		"newcomer in the grace":                {idempotent, dead, Attempt{Producer: producer("app", 8, ""), Connection: sameBroker}, Wait},
		"holder in the grace":                  {idempotent, dead, Attempt{Producer: idempotent, Connection: sameBroker}, Join},
		"transactional id, unconfirmed":        {transactional, first, Attempt{Producer: producer("app", 8, "tx"), Connection: sameBroker}, Refuse},
		"transactional id, confirmed":          {transactional, first, Attempt{Producer: producer("x", 8, "tx"), Connection: sameBroker, Confirmed: true}, Join},
		"confirmed for another id":             {transactional, first, Attempt{Producer: producer("app", 8, "ty"), Connection: sameBroker, Confirmed: true}, Refuse},
		"confirmed, other user":                {transactional, first, Attempt{Producer: otherPrincipal(transactional), Connection: sameBroker, Confirmed: true}, Refuse},
		"plain after a leader move":            {plain, first, Attempt{Producer: plain, Connection: otherBroker}, Join},
		"plain lookalike on one broker":        {plain, first, Attempt{Producer: plain, Connection: sameBroker}, Refuse},
		"plain lookalike on an unknown broker": {plain, first, Attempt{Producer: plain, Connection: bootstrap}, Refuse},
		"plain after a reconnect":              {plain, dead, Attempt{Producer: plain, Connection: sameBroker}, Join},
		"plain from another address":           {plain, dead, Attempt{Producer: otherAddress(plain), Connection: sameBroker}, Wait},
		"plain with another client id":         {plain, first, Attempt{Producer: producer("x", NoID, ""), Connection: otherBroker}, Refuse},
	} {
		if got, _ := Decide(&Lease{Holder: c.holder, Connections: []Connection{c.conn}}, c.attempt, notOnDeadProxy); got != c.want {
			t.Errorf("%s: got outcome %d, want %d", name, got, c.want)
		}
	}
}

func TestALeaseKeepsTheGenerationOfItsGrant(t *testing.T) {
	attempt := Attempt{Producer: producer("app", 7, ""), Connection: Connection{"dead", 1, 0}, Grace: time.Second}
	outcome, granted := Decide(nil, attempt, notOnDeadProxy)
	decoded, err := Decode(granted.Encode(), 40)
	if outcome != Grant || err != nil {
		t.Fatalf("got outcome %d, %v", outcome, err)
	}
	attempt.Connection = Connection{"b", 2, 0}
	_, joined := Decide(decoded, attempt, notOnDeadProxy)
	got, err := Decode(joined.Encode(), 50)
	want := &Lease{Version: 1, Generation: 40, Holder: attempt.Producer, Grace: time.Second, Connections: []Connection{attempt.Connection}, Changes: 1}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Error(diff, err)
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	var lease *Lease
	for conn := range uint64(maxConnections + 1) {
		outcome, next := Decide(lease, Attempt{Producer: producer("app", 7, ""), Connection: Connection{"a", conn, 0}}, notOnDeadProxy)
		if (outcome == Full) != (conn == maxConnections) {
			t.Fatalf("connection %d: got outcome %d", conn, outcome)
		}
		lease = &next
	}
}

func TestReconcileTouchesOnlyTheProxysOwnConnections(t *testing.T) {
	lease := Lease{Connections: []Connection{{"self", 1, 0}, {"self", 20, 0}, {"dead", 2, 0}, {"dead", 30, 0}, {"peer", 40, 0}}}
	alive := func(proxy string) bool { return proxy != "dead" }
	wanted := func(conn uint64) bool { return conn < 10 }
	if !lease.Reconcile("self", alive, wanted) || lease.Reconcile("self", alive, wanted) {
		t.Error("want a change the first time, and none the second")
	}
	if diff := cmp.Diff([]Connection{{"self", 1, 0}, {"self", 2, 0}, {"dead", 30, 0}, {"peer", 40, 0}}, lease.Connections); diff != "" {
		t.Error(diff)
	}
}

const storedExample = `{"v":1,"generation":9,"holder":{"principal":"User:ann","address":"10.0.0.1","client_id":"app",` +
	`"producer_id":7,"transactional_id":"tx"},"grace_ns":3000000000,"seats":[{"proxy":"a","ticket":1,"broker":2}]}`

func TestTheStoredFormatIsStable(t *testing.T) {
	lease := Lease{Generation: 9, Holder: producer("app", 7, "tx"), Grace: 3 * time.Second, Connections: []Connection{{"a", 1, 2}}}
	if got := lease.Encode(); got != storedExample {
		t.Errorf("got %s", got)
	}
	for value, want := range map[string]string{`{"v":2,"holder":[]}`: "upgrade this proxy", `{}`: "no format version", `{"v":1`: "damaged"} {
		if _, err := Decode(value, 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", value, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(storedExample)
	f.Fuzz(func(t *testing.T, value string) {
		if first, err := Decode(value, 5); err == nil {
			if second, err := Decode(first.Encode(), 6); err != nil || second.Encode() != first.Encode() {
				t.Errorf("%+v came back as %+v, %v", first, second, err)
			}
		}
	})
}

func FuzzParseKey(f *testing.F) {
	for _, key := range []string{"lease/a.b/12", "lease/a/012", "lease/a/*", "group/a/1"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		resource, ok := ParseKey(key)
		if ok && resource.Key() != key || !ok && key == "lease/a.b/12" {
			t.Errorf("%q gave %+v, %v", key, resource, ok)
		}
	})
}

func FuzzClippedTextSurvivesStorage(f *testing.F) {
	for _, text := range []string{"app", "\xff\x00", strings.Repeat("é", 300)} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		clipped := Clip(text)
		decoded, err := Decode(Lease{Holder: Producer{ClientID: clipped}}.Encode(), 1)
		if err != nil || decoded.Holder.ClientID != clipped || len(clipped) > maxText || clipped == Clip(text+"\xfe") {
			t.Errorf("%q was clipped to %q and stored as %+v, %v", text, clipped, decoded, err)
		}
	})
}
