package testkit

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// TopicPolicy reports whether a cluster lets a new topic have a setting.
type TopicPolicy func(name, value string) bool

// MSKServerless takes few settings, and records of up to 8 MiB.
func MSKServerless(name, value string) bool {
	number, _ := strconv.Atoi(value)
	return name == "max.message.bytes" && number <= 8<<20 || slices.Contains([]string{
		"cleanup.policy", "message.timestamp.difference.max.ms", "message.timestamp.type", "retention.bytes", "retention.ms",
	}, name)
}

// ConfluentCloud takes records of up to 8 MiB and segments from 50 MiB, and fixes a few settings.
func ConfluentCloud(name, value string) bool {
	number, _ := strconv.Atoi(value)
	switch name {
	case "max.message.bytes":
		return number <= 8<<20
	case "segment.bytes":
		return number >= 50<<20
	}
	return name != "compression.type" && !strings.HasPrefix(name, "unclean.")
}

// EnforceTopicPolicy refuses a request in which a topic breaks the policy, and calls each observer at every request.
// The result gives the settings with which a topic was created.
func EnforceTopicPolicy(fake *kfake.Cluster, allows TopicPolicy, observers ...func()) (created func(topic string) map[string]string) {
	var topics sync.Map
	fake.ControlKey(kmsg.CreateTopics.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		for _, observe := range observers {
			observe()
		}
		create, _ := request.(*kmsg.CreateTopicsRequest)
		refusal, refused := &kmsg.CreateTopicsResponse{Version: create.Version}, false
		asked := map[string]map[string]string{}
		for _, topic := range create.Topics {
			refusal.Topics = append(refusal.Topics, kmsg.CreateTopicsResponseTopic{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code})
			asked[topic.Topic] = map[string]string{}
			for _, config := range topic.Configs {
				asked[topic.Topic][config.Name], refused = *config.Value, refused || !allows(config.Name, *config.Value)
			}
		}
		for topic, configs := range asked {
			if !refused && !create.ValidateOnly {
				topics.LoadOrStore(topic, configs)
			}
		}
		return refusal, nil, refused
	})
	return func(topic string) map[string]string {
		stored, _ := topics.Load(topic)
		configs, _ := stored.(map[string]string)
		return configs
	}
}
