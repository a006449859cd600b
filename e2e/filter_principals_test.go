//go:build kafka

package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	saslscram "github.com/twmb/franz-go/pkg/sasl/scram"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

const desksConfig = cardMask + `
filters: [{topic: trades-$ID, principals: ["User:desk-*"], filter: /desk = PRINCIPAL(), ruleset: mask}]
sow: [{name: table-$ID, source: trades-$ID, key: [/desk]}]`

// beginDesks has two desks, whose records take turns in the topic trades. The brokers let both read everything.
func beginDesks(t *testing.T, s *harness.Secured) (x *payFixture, trades string, desks []*client.SASL) {
	x = &payFixture{Secured: s, t: t, own: trustedUser(s, "penstock", "PLAIN")}
	trades, desks = s.Topic("trades", 1), []*client.SASL{trustedUser(s, "desk-a", scram), trustedUser(s, "desk-b", scram)}
	for _, desk := range slices.Concat(desks, desks) {
		x.write(trades, fmt.Sprintf(`{"desk":%q%s}`, desk.Username, storedCard))
	}
	x.p = s.StartProxy(x.config(desksConfig))
	return x, trades, desks
}

func TestEachPrincipalIsShownItsOwnRecords(t *testing.T) {
	eachSecuredClient(t, suite.Sample(t, client.Any), func(t *testing.T, s *harness.Secured, c client.Client) {
		x, trades, desks := beginDesks(t, s)
		auditor, table := trustedUser(s, "auditor", "PLAIN"), x.filled("table-$ID")
		stored := s.ReadAll(trades, client.ReadUncommitted)
		want := map[*client.SASL][]client.Record{auditor: stored}
		for i, record := range stored {
			record.Value = fmt.Sprintf(`{"desk":%q}`, desks[i%2].Username)
			want[desks[i%2]] = append(want[desks[i%2]], record)
		}
		consumers := map[*client.SASL]*client.Consumer{}
		for user := range want {
			consumers[user] = c.Consumer(t, client.ConsumerConfig{Conn: loginAt(s, x.p.Addr, user), Group: s.Name(user.Username), Topics: []string{trades}})
		}
		for user, consumer := range consumers {
			awaitLagOfZero(s.Scenario, s.Admin, s.Name(user.Username), trades)
			expectSameRecords(t, want[user], consumer.AwaitRecords(len(want[user])))
		}
		expectFetchRefused(t, s.Scenario, loginAt(s, x.p.Addr, desks[0]), table)
		harness.Must(t, fetchOutcome(s.Scenario, loginAt(s, x.p.Addr, auditor), table))
	})
}

// A token logs in under its own id, and has its owner's rights at the brokers.
func TestADelegationTokenDoesNotGetAroundItsOwnersFilter(t *testing.T) {
	s := suite.BeginSecured(t)
	x, trades, desks := beginDesks(t, s)
	brokers := s.Brokers(harness.LoginListener)
	token, err := kadm.NewClient(s.Franz(loginAt(s, brokers, desks[0]))).CreateDelegationToken(s.Context(), kadm.CreateDelegationToken{})
	harness.Must(t, err)
	login := kgo.SASL(saslscram.Auth{User: token.TokenID, Pass: base64.StdEncoding.EncodeToString(token.HMAC), IsToken: true}.AsSha512Mechanism())
	for _, id := range []int{1, 2} {
		s.Eventually("the token to reach a broker", func() error {
			_, err := fetchFrom(trades, s.TopicID(trades), 0, 0, 1).RequestWith(s.Context(), s.Franz(loginAt(s, brokers, nil), login).Broker(id))
			return err
		})
	}
	for _, topic := range []string{trades, x.filled("table-$ID")} {
		fetches := s.Franz(loginAt(s, x.p.Addr, nil), login, kgo.ConsumeTopics(topic)).PollFetches(s.Context())
		if !errors.Is(fetches.Err(), kerr.TopicAuthorizationFailed) || fetches.NumRecords() > 0 {
			t.Errorf("%s gave %d records and %v", topic, fetches.NumRecords(), fetches.Err())
		}
	}
}

func TestARowMovesFromOnePrincipalToAnother(t *testing.T) {
	s := suite.BeginSecured(t)
	x := &payFixture{Secured: s, t: t, own: trustedUser(s, "penstock", "PLAIN")}
	trades, desks := s.Topic("trades", 1), []*client.SASL{trustedUser(s, "desk-a", scram), trustedUser(s, "desk-b", scram)}
	book := func(id, desk int) { x.write(trades, fmt.Sprintf(`{"id":%d,"desk":%q}`, id, desks[desk].Username)) }
	book(1, 0)
	book(2, 1)
	x.p = s.StartProxy(x.config(`
sow: [{name: table-$ID, source: trades-$ID, key: [/id], index: [/desk]}]
filters: [{topic: table-$ID, principals: ["User:desk-*"], filter: /desk = PRINCIPAL()}]`))
	table := x.filled("table-$ID")
	var consumers []*client.Consumer
	for _, desk := range desks {
		config := client.ConsumerConfig{Conn: loginAt(s, x.p.Addr, desk), Group: s.Name(desk.Username), Topics: []string{table}}
		consumers = append(consumers, suite.Client(t, client.FranzGo).Consumer(t, config))
		consumers[len(consumers)-1].AwaitRecords(1)
	}
	book(2, 1)
	book(1, 1)
	book(3, 0)
	for i, want := range []string{"1 row, 1 tombstone, 3 row", "2 row, 2 row, 1 row"} {
		var got []string
		for _, r := range consumers[i].AwaitRecords(3) {
			got = append(got, r.Key+map[bool]string{false: " row", true: " tombstone"}[r.Tombstone])
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("%s got %q, want %s", desks[i].Username, got, want)
		}
	}
}
