package gate_test

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/gate"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
	"penstock/proxy"
)

// oracle answers a Heartbeat with the answer to the question that its group names.
type oracle struct {
	client    *kafka.Client
	access    *gate.Access
	questions map[string]func(*gate.Access) gate.Answer
}

func (o oracle) Wants(key kmsg.Key) proxy.Interest {
	return map[kmsg.Key]proxy.Interest{kmsg.Heartbeat: proxy.Whole}[key]
}

func (o oracle) Open(conn *proxy.Conn) proxy.Handler {
	o.access = gate.AccessOf(o.client, conn)
	return o
}

func (o oracle) Close() {}

func (o oracle) Request(r *proxy.Request) proxy.Verdict {
	request, err := r.Decode()
	if err != nil {
		return r.Close(err)
	}
	answer := o.questions[request.(*kmsg.HeartbeatRequest).Group](o.access)
	if answer == gate.Pending {
		return proxy.Park
	}
	return r.Answer(&kmsg.HeartbeatResponse{ErrorCode: answer.Code()})
}

func TestRightsAreTheClientsOwnAndAreRemembered(t *testing.T) {
	fake, limited := testkit.SecuredKafka(t)
	write := func(topic string) func(*gate.Access) gate.Answer {
		return func(a *gate.Access) gate.Answer { return a.Topic(topic, kmsg.ACLOperationWrite) }
	}
	questions := map[string]func(*gate.Access) gate.Answer{
		"mine": write("mine"), "theirs": write("theirs"), "hidden": write("hidden"), "future": write("future"),
		"partition 1": func(a *gate.Access) gate.Answer { return a.Partition("mine", 1) },
		"partition 2": func(a *gate.Access) gate.Answer { return a.Partition("mine", 2) },
		"my group":    func(a *gate.Access) gate.Answer { return a.Group("mine", kmsg.ACLOperationRead) },
		"their group": func(a *gate.Access) gate.Answer { return a.Group("theirs", kmsg.ACLOperationRead) },
	}
	n := testkit.NewNode(t, fake) // its own client has no credentials
	broker := testkit.Client(t, []string{n.Serve(oracle{client: n.Cluster, questions: questions})}, limited).SeedBrokers()[0]
	ask := func(question string) error {
		return kerr.ErrorForCode(testkit.Must((&kmsg.HeartbeatRequest{Group: question}).RequestWith(testkit.Context(t), broker))(t).ErrorCode)
	}
	for question, want := range map[string]error{
		"mine": nil, "theirs": kerr.TopicAuthorizationFailed, "hidden": kerr.TopicAuthorizationFailed, "future": kerr.UnknownTopicOrPartition,
		"partition 1": nil, "partition 2": kerr.UnknownTopicOrPartition, "my group": nil, "their group": kerr.GroupAuthorizationFailed,
	} {
		expect(t, question, ask(question), want)
	}

	var asked atomic.Int32
	fake.ControlKey(kmsg.DescribeGroups.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		asked.Add(1)
		return nil, nil, false
	})
	for range 50 {
		expect(t, "asking again", ask("my group"), nil)
	}
	if asked.Load() > 5 {
		t.Errorf("the broker was asked %d times", asked.Load())
	}
}

// writeChecker parks a Heartbeat until it knows whether the client may write to the topic "mine".
type writeChecker struct{ oracle }

func (w writeChecker) Open(conn *proxy.Conn) proxy.Handler {
	w.access = gate.AccessOf(w.client, conn)
	return w
}

func (w writeChecker) Request(*proxy.Request) proxy.Verdict {
	if w.access.Topic("mine", kmsg.ACLOperationWrite) == gate.Pending {
		return proxy.Park
	}
	return proxy.Forward
}

func TestTheHandlersOfAConnectionAskOnceAndOtherConnectionsForThemselves(t *testing.T) {
	fake := testkit.Kafka(t, kfake.NumBrokers(1), kfake.SeedTopics(1, "mine"))
	var asked atomic.Int32
	fake.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		if topics := request.(*kmsg.MetadataRequest).Topics; len(topics) == 1 && topics[0].Topic != nil && *topics[0].Topic == "mine" {
			asked.Add(1)
		}
		return nil, nil, false
	})
	n := testkit.NewNode(t, fake)
	checker := writeChecker{oracle{client: n.Cluster}}
	address := n.Serve(checker, checker, checker)
	for connections := int32(1); connections <= 2; connections++ {
		broker := testkit.Client(t, []string{address}).SeedBrokers()[0]
		testkit.Must((&kmsg.HeartbeatRequest{Group: "g"}).RequestWith(testkit.Context(t), broker))(t)
		if asked.Load() != connections {
			t.Errorf("%d connections with three handlers each asked %d times", connections, asked.Load())
		}
	}
}
