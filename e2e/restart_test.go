package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/e2e/internal/ports"
)

// roundTrip is a producer and a consumer that stay open while things change under them.
type roundTrip struct {
	s          *harness.Scenario
	name       string
	topic      string
	partitions int32
	producer   *client.Producer
	consumer   *client.Consumer
}

// acknowledged is a client's defaults, but for kafka-go, which by default would not learn that a write failed.
func acknowledged(c client.Client, conn client.Conn) client.ProducerConfig {
	if c.Name == client.KafkaGo {
		return client.ProducerConfig{Conn: conn, Delivery: client.AcksAll}
	}
	return client.ProducerConfig{Conn: conn}
}

func startRoundTrip(t *testing.T, s *harness.Scenario, c client.Client, conn client.Conn, topic string, partitions int32) *roundTrip {
	t.Helper()
	return &roundTrip{
		s: s, name: c.Name, topic: topic, partitions: partitions,
		producer: c.Producer(t, acknowledged(c, conn)),
		consumer: c.Consumer(t, client.ConsumerConfig{
			Conn: conn, Group: s.Name(c.Name), Topics: []string{topic}, SessionTimeout: 10 * time.Second,
		}),
	}
}

// check writes to every partition, and waits to read that back. It repeats a failed write as an application
// would, because some clients give up by default within a second.
func (r *roundTrip) check(t *testing.T, when string) {
	t.Helper()
	for partition := range r.partitions {
		value := fmt.Sprintf("%s to partition %d %s", r.name, partition, when)
		r.s.Eventually("the write of "+value, func() error {
			if result := r.producer.Send(client.Record{Topic: r.topic, Partition: partition, Value: value}); result.Err != nil {
				return result.Err
			}
			return nil
		})
		r.s.Eventually("the read of "+value, func() error {
			if !slices.Contains(client.Values(r.consumer.Records()), value) {
				return fmt.Errorf("the consumer holds %v, after the errors %v", r.consumer.Assignment(), r.consumer.Errors())
			}
			return nil
		})
	}
}

func TestClientsOutliveTheirProxy(t *testing.T) {
	suite.EachClient(t, client.Any, func(t *testing.T, s *harness.Scenario, c client.Client) {
		p := s.StartProxy("")
		trip := startRoundTrip(t, s, c, p.Conn(), s.Topic("events", 3), 3)
		trip.check(t, "at first")
		p.Kill()
		p.Start()
		trip.check(t, "after a crash")
		p.Stop()
		p.Start()
		trip.check(t, "after a drain")
	})
}

func TestDeadBootstrapAddressesArePassedOver(t *testing.T) {
	s := suite.Begin(t)
	dead := s.Ports()
	live, _, _ := strings.Cut(s.Direct.Bootstrap, ",")
	p := s.NewProxy()
	upstream := strings.Join([]string{ports.Addr(dead), live, ports.Addr(dead + 1)}, ",")
	p.Args = []string{"serve", "--upstream", upstream, "--listen", p.Addr, "--admin", p.AdminAddr}
	p.Start()

	// The addresses take turns, and a connection gets no second chance.
	for range 6 {
		if len(s.Dial(p.Addr).Versions()) == 0 {
			t.Error("the broker listed no API")
		}
	}
	startRoundTrip(t, s, suite.Client(t, client.FranzGo), p.Conn(), s.Topic("events", 3), 3).check(t, "at first")
	p.AwaitStatus("/readyz", http.StatusOK)
}
