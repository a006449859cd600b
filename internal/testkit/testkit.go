// Package testkit holds what the tests of several packages share: an embedded
// Kafka, clients, polling, and the common parts of a proxy. Its functions stop
// the test when they fail, so they belong on the test's goroutine, and all that
// they start ends with the test.
package testkit

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"penstock/internal/kafka"
)

// Patience is how long any wait may take. It is generous, for loaded machines.
const Patience = 60 * time.Second

// Kafka starts an embedded cluster, of three brokers unless told otherwise.
func Kafka(t testing.TB, options ...kfake.Opt) *kfake.Cluster {
	t.Helper()
	fake, err := kfake.NewCluster(options...)
	if err != nil {
		t.Fatalf("start the embedded cluster: %v", err)
	}
	t.Cleanup(fake.Close)
	return fake
}

// Client makes a stock client.
func Client(t testing.TB, addresses []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	defaults := []kgo.Opt{kgo.SeedBrokers(addresses...), kgo.MetadataMinAge(50 * time.Millisecond)}
	client, err := kgo.NewClient(append(defaults, options...)...)
	if err != nil {
		t.Fatalf("make a client: %v", err)
	}
	t.Cleanup(client.Close)
	return client
}

// Context ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually polls until the condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(Patience); !condition(); <-ticker.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Connect makes the proxy's own client.
func Connect(t *testing.T, fake *kfake.Cluster, options ...kgo.Opt) *kafka.Client {
	t.Helper()
	c, err := kafka.New(kafka.Config{Brokers: fake.ListenAddrs(), Options: options})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Must gives the value, or stops the test at the error.
func Must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// SecuredKafka has the user "limited", who may write to "mine" and read "theirs" and group "mine".
func SecuredKafka(t *testing.T) (*kfake.Cluster, kgo.Opt) {
	allow := func(resource kmsg.ACLResourceType, name string, operation kmsg.ACLOperation) kfake.ACL {
		return kfake.ACL{Resource: resource, Name: name, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: operation, Allow: true}
	}
	return Kafka(t, kfake.NumBrokers(1), kfake.EnableSASL(), kfake.EnableACLs(), kfake.SeedTopics(2, "mine", "theirs", "hidden"),
		kfake.Superuser("PLAIN", "admin", "admin"),
		kfake.User("PLAIN", "limited", "secret",
			allow(kmsg.ACLResourceTypeTopic, "mine", kmsg.ACLOperationWrite),
			allow(kmsg.ACLResourceTypeTopic, "theirs", kmsg.ACLOperationRead),
			allow(kmsg.ACLResourceTypeTopic, "future", kmsg.ACLOperationWrite),
			allow(kmsg.ACLResourceTypeGroup, "mine", kmsg.ACLOperationRead),
		)), kgo.SASL(plain.Auth{User: "limited", Pass: "secret"}.AsMechanism())
}

// Produce writes records to one topic as they are. franz-go would overflow on a timestamp far in the future.
func Produce(t *testing.T, c *kafka.Client, records ...*kgo.Record) {
	t.Helper()
	ctx := Context(t)
	producer := Must(c.NewProducer(ctx, "test-"+rand.Text()))(t)
	producer.Open(Must(c.Describe(ctx, records[0].Topic))(t), 1<<20)
	if err := producer.Write(ctx, records); err != nil {
		t.Fatal(err)
	}
}
