package grant

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

// The capitals are for the operator to replace.
const arnStart, arnCluster = "arn:aws:kafka:REGION:ACCOUNT:", "/CLUSTER/UUID"

type statement struct {
	Effect           string
	Action, Resource []string
}

// Policy gives an IAM policy, as JSON, that allows a login to Amazon MSK and these rights.
func Policy(acls []kafka.ACL) string {
	cluster := statement{"Allow", []string{"kafka-cluster:Connect"}, []string{arnStart + "cluster" + arnCluster}}
	if len(acls) > 0 {
		cluster.Action = append(cluster.Action, "kafka-cluster:WriteDataIdempotently")
	}
	text, _ := json.MarshalIndent(struct { // strings always encode
		Version   string
		Statement []statement
	}{"2012-10-17", append([]statement{cluster}, statements(acls)...)}, "", "  ")
	return string(text)
}

// Statements gives lines of JSON to add to a Policy.
func Statements(acls []kafka.ACL) (lines []string) {
	for _, s := range statements(acls) {
		text, _ := json.Marshal(s) // strings always encode
		lines = append(lines, string(text))
	}
	return lines
}

func statements(acls []kafka.ACL) (all []statement) {
	for _, g := range groups(acls) {
		for _, r := range g.resources {
			var actions []string
			for _, operation := range g.operations {
				for _, action := range actionsFor(r.kind, operation) {
					actions = append(actions, "kafka-cluster:"+action)
				}
			}
			slices.Sort(actions)
			actions = slices.Compact(actions)
			i := slices.IndexFunc(all, func(s statement) bool { return slices.Equal(s.Action, actions) })
			if i < 0 && actions != nil {
				all = append(all, statement{"Allow", actions, []string{r.arn()}})
			} else if i >= 0 {
				all[i].Resource = append(all[i].Resource, r.arn())
			}
		}
	}
	return all
}

func (r resource) arn() string {
	name := strings.NewReplacer("$", "${$}", "*", "${*}", "?", "${?}").Replace(r.name)
	switch {
	case r.name == "":
		name = r.kind.String()
	case r.name == "*":
		name = "*"
	case r.prefixed:
		name += "*"
	}
	return arnStart + r.kebabCase() + arnCluster + "/" + name
}

// actionsFor includes those that Kafka's operation implies, since IAM's actions imply none.
// It is empty for what IAM has no action for.
func actionsFor(kind kmsg.ACLResourceType, operation kmsg.ACLOperation) []string {
	return strings.Fields(map[kmsg.ACLResourceType]map[kmsg.ACLOperation]string{
		kmsg.ACLResourceTypeTopic: {
			kmsg.ACLOperationDescribe:        "DescribeTopic",
			kmsg.ACLOperationRead:            "DescribeTopic ReadData",
			kmsg.ACLOperationWrite:           "DescribeTopic WriteData",
			kmsg.ACLOperationCreate:          "CreateTopic",
			kmsg.ACLOperationDelete:          "DescribeTopic DeleteTopic",
			kmsg.ACLOperationDescribeConfigs: "DescribeTopicDynamicConfiguration",
			kmsg.ACLOperationAlterConfigs:    "DescribeTopicDynamicConfiguration AlterTopicDynamicConfiguration",
			kmsg.ACLOperationAll:             "DescribeTopic ReadData WriteData CreateTopic DeleteTopic DescribeTopicDynamicConfiguration AlterTopicDynamicConfiguration",
		},
		kmsg.ACLResourceTypeGroup: {
			kmsg.ACLOperationDescribe: "DescribeGroup",
			kmsg.ACLOperationRead:     "DescribeGroup AlterGroup",
		},
		kmsg.ACLResourceTypeTransactionalId: {
			kmsg.ACLOperationDescribe: "DescribeTransactionalId",
			kmsg.ACLOperationWrite:    "DescribeTransactionalId AlterTransactionalId",
		},
	}[kind][operation])
}
