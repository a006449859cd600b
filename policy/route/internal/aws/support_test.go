package aws

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"penstock/internal/expr"
	"penstock/internal/setting/strict"
	"penstock/internal/testkit/fakeaws"
)

const (
	topicARN = "arn:aws:sns:eu-west-1:123456789012:orders"
	events   = "eventbridge: {source: shop, detail_type: order"
)

func TestMain(m *testing.M) {
	fakeaws.Enter(fakeaws.Environment())
	goleak.VerifyTestMain(m)
}

func decode(text string, into any) error {
	document, err := strict.Parse("config", []byte(text))
	if err != nil {
		return err
	}
	return document.Decode(into, nil)
}

func compile(text string) (Builder, error) {
	var d Destinations
	if err := decode(text, &d); err != nil {
		return nil, err
	}
	_, build, err := d.Compile()
	return build, err
}

func mustCompile(t *testing.T, text string) Builder {
	t.Helper()
	build, err := compile(text)
	if err != nil {
		t.Fatal(err)
	}
	return build
}

func input(record *kgo.Record) Input {
	fields := new(expr.Record)
	fields.ResetKafka(record, record.Value)
	return Input{Record: record, Body: record.Value, Fields: fields, ID: fmt.Sprint("route/topic/0/", record.Offset)}
}

func messagesOf(t *testing.T, destination string, values ...string) (messages []*Message) {
	t.Helper()
	build := mustCompile(t, destination)
	for i, value := range values {
		built, err := build(input(&kgo.Record{Value: []byte(value), Offset: int64(i)}))
		if err != nil {
			t.Fatal(err)
		}
		messages = append(messages, built...)
	}
	return messages
}

// numbered makes values whose /n counts from 0, and whose /g goes round so many groups.
func numbered(count, groups int) (values []string) {
	for n := range count {
		values = append(values, fmt.Sprintf(`{"g":"g%d","n":%d}`, n%groups, n))
	}
	return values
}

func start(t *testing.T, config Config, script fakeaws.Script) (*Client, *fakeaws.Server) {
	t.Helper()
	server := fakeaws.Start(t, "")
	server.Follow(script)
	config.Region, config.Endpoint = fakeaws.Region, server.URL
	client := NewClient(config)
	client.backoff.First, client.backoff.Max = 100*time.Microsecond, 8*100*time.Microsecond
	t.Cleanup(client.Close)
	return client, server
}

// outcomes has a letter for each message: sent, its own fault, down, or held back.
func outcomes(messages []*Message) string {
	var letters strings.Builder
	for _, m := range messages {
		letter, known := map[[3]bool]string{{true, false, false}: "s", {false, true, false}: "F", {false, true, true}: "D", {}: "-"}[[3]bool{m.Sent, m.Err != nil, m.Down}]
		if !known {
			letter = "?"
		}
		letters.WriteString(letter)
	}
	return letters.String()
}

func expectOutcomes(t *testing.T, messages []*Message, want string) {
	t.Helper()
	if got := outcomes(messages); got != want {
		t.Errorf("the outcomes are %s, want %s", got, want)
		for _, m := range messages[:min(len(messages), 10)] {
			t.Log(m.Err)
		}
	}
}

// expectError takes an empty text for success.
func expectError(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%.200s: got %v, want %q", what, err, want)
	}
}
