//go:build kafka

package e2e

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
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
	for topic, allowed := range map[string]string{trades: fmt.Sprintf(`{"desk":%q}`, desks[0].Username), x.filled("table-$ID"): ""} {
		ctx := s.Context()
		fetches := s.Franz(loginAt(s, x.p.Addr, nil), login, kgo.ConsumeTopics(topic)).PollFetches(ctx)
		harness.Must(t, context.Cause(ctx))
		t.Logf("%s: %d records and %v", topic, fetches.NumRecords(), fetches.Err())
		if err := fetches.Err(); err != nil && !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("%s gave %v", topic, err)
		}
		for r := range fetches.RecordsAll() {
			if string(r.Value) != allowed {
				t.Errorf("the token read %s in %s", r.Value, topic)
			}
		}
	}
}
