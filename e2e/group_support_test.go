package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"penstock/e2e/harness"
)

// groupUser calls the API about one group, through one proxy.
type groupUser struct {
	t     *testing.T
	proxy *harness.Proxy
	group string
}

type groupAccount struct {
	Type, State, Problem string
	Paused               bool
	Members              []struct {
		ID     string `json:"member_id"`
		Client string `json:"client_id"`
		Role   string
	}
	Bindings   []string
	Partitions []struct {
		Topic   string
		Current *int64 `json:"current_offset"`
		End     int64  `json:"log_end_offset"`
		Lag     *int64
	}
	queueFigures
	OldestAge float64 `json:"oldest_age"`
	Warnings  []struct{ Risk, Message string }
}

type queueFigures struct {
	Backlog, Retrying int
	InFlight          int `json:"in_flight"`
	DeadLetters       int `json:"dead_letters"`
}

// offsets spells each partition's current offset, end and lag.
func (a groupAccount) offsets() string {
	var parts []string
	for _, p := range a.Partitions {
		if p.Current == nil {
			parts = append(parts, fmt.Sprintf("-/%d", p.End))
		} else {
			parts = append(parts, fmt.Sprintf("%d/%d+%d", *p.Current, p.End, *p.Lag))
		}
	}
	return strings.Join(parts, " ")
}

type httpMessage struct {
	ID, Key, Encoding, Reason, Timestamp string
	Value                                json.RawMessage
	Headers                              map[string]string
	Attempt                              int
	Offset                               int64
}

func (u groupUser) path(route string) string { return "/v1/groups/" + url.PathEscape(u.group) + route }

// call decodes an answer, which must be a success.
func (u groupUser) call(method, route, body string, into any) {
	u.t.Helper()
	status, text := u.proxy.HTTP(method, u.path(route), body)
	if status/100 != 2 {
		u.t.Fatalf("%s %s %s: status %d: %s", method, route, body, status, text)
	}
	if into != nil {
		harness.Must(u.t, json.Unmarshal([]byte(text), into))
	}
}

func (u groupUser) post(route, body string) { u.t.Helper(); u.call(http.MethodPost, route, body, nil) }

func (u groupUser) refused(method, route, body string, status int, saying string) {
	u.t.Helper()
	if got, text := u.proxy.HTTP(method, u.path(route), body); got != status || !strings.Contains(text, saying) {
		u.t.Errorf("%s %s %s: got %d %s, want %d and %q", method, route, body, got, text, status, saying)
	}
}

func (u groupUser) describe() (account groupAccount) {
	u.t.Helper()
	u.call(http.MethodGet, "", "", &account)
	return account
}

func (u groupUser) expectOffsets(want string) {
	u.t.Helper()
	if got := u.describe().offsets(); got != want {
		u.t.Fatalf("the offsets are %s, want %s", got, want)
	}
}

func (u groupUser) expectFigures(want queueFigures) {
	u.t.Helper()
	if got := u.describe(); got.queueFigures != want {
		u.t.Fatalf("the figures are %+v, want %+v (%s)", got.queueFigures, want, got.Problem)
	}
}

func (u groupUser) awaitFigures(s *harness.Scenario, want queueFigures) {
	u.t.Helper()
	s.Eventually(fmt.Sprintf("the figures %+v", want), func() error {
		var got groupAccount
		if err := u.proxy.GetJSON(u.path(""), &got); err != nil || got.queueFigures == want && got.Problem == "" {
			return err
		}
		return fmt.Errorf("they are %+v (%s)", got.queueFigures, got.Problem)
	})
}

// awaitDispatcher waits until a queue has been set up and answers.
func (u groupUser) awaitDispatcher(s *harness.Scenario) {
	u.t.Helper()
	s.Eventually("the dispatcher", func() error {
		if status, text := u.proxy.HTTP(http.MethodPost, u.path("/reset"), `{"strategy":"to-latest","dry_run":true}`); status != http.StatusOK {
			return fmt.Errorf("status %d: %s", status, text)
		}
		return nil
	})
}

func (u groupUser) consume(body string) []httpMessage {
	u.t.Helper()
	var batch struct{ Messages []httpMessage }
	u.call(http.MethodPost, "/consume", body, &batch)
	return batch.Messages
}

// take consumes exactly count messages.
func (u groupUser) take(count int, more string) []httpMessage {
	u.t.Helper()
	messages := u.consume(fmt.Sprintf(`{"max_messages":%d,"timeout":"60s"%s}`, count, more))
	if len(messages) != count {
		u.t.Fatalf("got %s, want %d messages", spell(messages), count)
	}
	return messages
}

// settle passes a verdict, and returns the ids that had expired.
func (u groupUser) settle(verdict string, messages ...httpMessage) []string {
	u.t.Helper()
	var ids []string
	for _, m := range messages {
		ids = append(ids, m.ID)
	}
	body, err := json.Marshal(map[string]any{"ids": ids})
	harness.Must(u.t, err)
	var answer struct{ Expired []string }
	u.call(http.MethodPost, "/"+verdict, string(body), &answer)
	return answer.Expired
}

func (u groupUser) deadLetters() []httpMessage {
	u.t.Helper()
	var page struct {
		Letters []httpMessage `json:"dead_letters"`
	}
	u.call(http.MethodGet, "/dead-letters?limit=1000", "", &page)
	return page.Letters
}

// spell gives each message as value#attempt.
func spell(messages []httpMessage) string {
	var parts []string
	for _, m := range messages {
		parts = append(parts, fmt.Sprintf("%.20s#%d", strings.Trim(string(m.Value), `"`), m.Attempt))
	}
	return strings.Join(parts, " ")
}

func expectMessages(t *testing.T, got []httpMessage, want string) {
	t.Helper()
	if spell(got) != want {
		t.Fatalf("got the messages %q, want %q", spell(got), want)
	}
}

// put writes values, each of which may begin with "key=", to one partition.
func put(t *testing.T, s *harness.Scenario, writer *kgo.Client, topic string, partition int32, values ...string) {
	t.Helper()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)}
		if key, rest, keyed := strings.Cut(value, "="); keyed {
			records[i].Key, records[i].Value = []byte(key), []byte(rest)
		}
	}
	harness.Must(t, writer.ProduceSync(s.Context(), records...).FirstErr())
}

func numbersFrom(first, count int) (values []string) {
	for i := range count {
		values = append(values, fmt.Sprint(first+i))
	}
	return values
}
