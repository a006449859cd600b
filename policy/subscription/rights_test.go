package subscription

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"penstock/internal/control"
	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func as(user string) kgo.Opt { return kgo.SASL(plain.Auth{User: user, Pass: "secret"}.AsMechanism()) }

func userWho(name string, operation kmsg.ACLOperation) kfake.Opt {
	return kfake.User("PLAIN", name, "secret",
		kfake.ACL{Resource: kmsg.ACLResourceTypeGroup, Name: group, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: operation, Allow: true},
		kfake.ACL{Resource: kmsg.ACLResourceTypeTopic, Name: topic, Pattern: kmsg.ACLResourcePatternTypeLiteral, Operation: kmsg.ACLOperationRead, Allow: true})
}

func TestAClientThatMayNotReadTheGroupTakesNoPlaceAndLearnsNothing(t *testing.T) {
	inEach(t, []dialect{classic(), kip848()}, func(t *testing.T, d dialect) {
		fake := newKafka(t, kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "penstock", "secret"),
			userWho("reader", kmsg.ACLOperationRead), userWho("watcher", kmsg.ACLOperationDescribe))
		own, err := kafka.New(kafka.Config{Brokers: fake.ListenAddrs(), Options: []kgo.Opt{as("penstock")}})
		expect(t, "the proxy's own client", err, nil)
		t.Cleanup(own.Close)
		node := testkit.NewNode(t, fake, func(config *control.Config) { config.Cluster = own })
		site := startSite(node, own, exclusive())

		watcher := d.consumer(t, site.addr, "watcher", as("watcher"))
		expect(t, "with the group empty", watcher.join(), kerr.GroupAuthorizationFailed)
		if _, generation, _ := site.members.Read(group); generation != 0 {
			t.Error("the watcher is in the control log")
		}
		reader := d.consumer(t, site.addr, "reader", as("reader")).mustJoin()
		site.awaitRecorded(t, reader)
		expect(t, "with the group full", watcher.join(), kerr.GroupAuthorizationFailed)
		if known, _, _ := site.members.Read(group); known[0].Probes != 0 || known[0].Principal != "User:reader" {
			t.Errorf("the control log has %+v", known)
		}

		// Nor can it speak for a member, and so have that member's restart refused.
		reader.crash(site)
		watcher.id, watcher.epoch = reader.id, reader.epoch
		expect(t, "a heartbeat in the member's name", watcher.heartbeat(), kerr.GroupAuthorizationFailed)
		if site.presence.Alive(group, reader.id) {
			t.Error("the crashed member counts as alive")
		}
	})
}
