package kafka_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
	"penstock/internal/testkit"
)

func TestFewestWidensOnlyTheDeploymentsOwnTopics(t *testing.T) {
	const read, describe = kmsg.ACLOperationRead, kmsg.ACLOperationDescribe
	const users = `READ on TOPIC "a" READ on TOPIC "a.b" READ on TOPIC prefix "pay" DESCRIBE on GROUP "pay" DESCRIBE on TOPIC "pa" ALTER_CONFIGS on TOPIC "c" READ on TOPIC "*"`
	for name, internal := range map[string]string{
		"blue": `ALL on TOPIC prefix "_penstock.blue."`,
		"":     `ALL on TOPIC "_penstock.control" ALL on TOPIC prefix "_penstock.queue-log."`,
	} {
		c := testkit.Must(kafka.New(kafka.Config{Brokers: []string{"127.0.0.1:1"}, Name: name}))(t)
		t.Cleanup(c.Close)
		got := c.Fewest(slices.Concat(
			kafka.OwnedTopicACLs(c.Name("control")), kafka.OwnedTopicACLs(c.Name("queue-log.a.b")), kafka.OwnedTopicACLs(c.Name("queue-log.c")),
			kafka.TopicACLs("a", describe, read, read), kafka.TopicACLs("a.b", read),
			kafka.TopicACLs("pay.eu", read), kafka.TopicACLs("pay.*", read), kafka.TopicACLs("pay*", read), kafka.TopicACLs("pay", describe),
			kafka.GroupACLs("pay", describe), kafka.TopicACLs("pa", describe),
			kafka.TopicACLs("c", kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs),
			// What is optional never stands for what is required, but the reverse holds.
			kafka.Optional("less", slices.Concat(kafka.TopicACLs("*", read), kafka.TopicACLs("a", describe))),
		))
		if want := "[" + internal + " " + users + "]"; fmt.Sprint(got) != want {
			t.Errorf("got  %v\nwant %s", got, want)
		}
	}
}
