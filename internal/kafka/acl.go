package kafka

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ACL is one right that the proxy's own identity needs.
type ACL struct {
	Resource kmsg.ACLResourceType
	// Name is "*" for every name. It is empty where only the operator knows the names.
	Name string
	// Prefixed makes the right cover every name that starts with Name.
	Prefixed  bool
	Operation kmsg.ACLOperation

	// Glob is what the config says, if the right has to cover more than that.
	Glob string
	// Without makes the right optional, and says what is lost, as in "a missing source is not created".
	Without string
}

func (a ACL) String() string {
	name := fmt.Sprintf("%q", a.Name)
	if a.Prefixed {
		name = "prefix " + name
	}
	return fmt.Sprintf("%s on %s %s", a.Operation, a.Resource, name)
}

// ACLs lists operations on a resource. A glob widens to a prefix, which is
// the nearest thing that Kafka has.
func ACLs(resource kmsg.ACLResourceType, name string, operations ...kmsg.ACLOperation) []ACL {
	acl := ACL{Resource: resource, Name: name}
	if wild := strings.IndexAny(name, "*?"); wild >= 0 {
		if acl.Name, acl.Prefixed = name[:wild], wild > 0; wild == 0 {
			acl.Name = "*"
		}
		if strings.Trim(name[wild:], "*") != "" {
			acl.Glob = name
		}
	}
	list := make([]ACL, len(operations))
	for i, operation := range operations {
		acl.Operation = operation
		list[i] = acl
	}
	return list
}

// TopicACLs is ACLs for a topic.
func TopicACLs(name string, operations ...kmsg.ACLOperation) []ACL {
	return ACLs(kmsg.ACLResourceTypeTopic, name, operations...)
}

// GroupACLs is ACLs for a group.
func GroupACLs(name string, operations ...kmsg.ACLOperation) []ACL {
	return ACLs(kmsg.ACLResourceTypeGroup, name, operations...)
}

// OwnedTopicACLs lists what it takes to create, check, read and write a topic.
func OwnedTopicACLs(name string) []ACL {
	return TopicACLs(name, kmsg.ACLOperationCreate, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationRead, kmsg.ACLOperationWrite)
}

// SourceACLs lists what it takes to read a user's topic, and for EnsureSource.
func SourceACLs(name string) []ACL {
	return append(TopicACLs(name, kmsg.ACLOperationRead),
		Optional("a missing source is not created, and its table, queue or route waits for it", TopicACLs(name, kmsg.ACLOperationCreate))...)
}

// Optional sets each ACL's Without.
func Optional(without string, acls []ACL) []ACL {
	for i := range acls {
		acls[i].Without = without
	}
	return acls
}

// Fewest gives the ACLs to grant for some needs. They allow no more than the needs
// do, except on the deployment's internal topics.
func (c *Client) Fewest(needs []ACL) (grants []ACL) {
	for _, need := range needs {
		need = c.widenInternal(need)
		if !slices.ContainsFunc(grants, func(grant ACL) bool { return grant.covers(need) }) {
			grants = append(slices.DeleteFunc(grants, need.covers), need)
		}
	}
	return grants
}

// widenInternal has one ACL stand for all the rights on internal topics. A deployment with no name
// needs one for each kind of topic, since its prefix is also that of every other deployment.
func (c *Client) widenInternal(need ACL) ACL {
	if need.Resource != kmsg.ACLResourceTypeTopic || need.Prefixed || !c.Internal(need.Name) {
		return need
	}
	all := ACL{Resource: need.Resource, Name: c.prefix, Prefixed: true, Operation: kmsg.ACLOperationAll, Without: need.Without}
	if c.prefix == InternalPrefix {
		parts := strings.SplitAfterN(need.Name, ".", 3)
		all.Name, all.Prefixed = parts[0]+parts[1], len(parts) > 2
	}
	return all
}

// covers reports whether there is no point in asking for other beside a.
func (a ACL) covers(other ACL) bool {
	names := a.Name == "*" || a.Prefixed && strings.HasPrefix(other.Name, a.Name) || a.Name == other.Name && !other.Prefixed
	return a.Resource == other.Resource && names && implies(a.Operation, other.Operation) && (a.Without == "" || a.Without == other.Without)
}

// implies follows Kafka's authorizer.
func implies(granted, asked kmsg.ACLOperation) bool {
	switch {
	case granted == asked || granted == kmsg.ACLOperationAll:
		return true
	case asked == kmsg.ACLOperationDescribe:
		return slices.Contains([]kmsg.ACLOperation{kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter}, granted)
	}
	return asked == kmsg.ACLOperationDescribeConfigs && granted == kmsg.ACLOperationAlterConfigs
}
