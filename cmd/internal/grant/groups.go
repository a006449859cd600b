package grant

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

// resource is what an ACL is about.
type resource struct {
	kind     kmsg.ACLResourceType
	name     string
	prefixed bool
}

func (r resource) kebabCase() string {
	return strings.ReplaceAll(strings.ToLower(r.kind.String()), "_", "-")
}

// group is each of some operations on each of some resources, which are all prefixed or all not.
type group struct {
	operations []kmsg.ACLOperation
	resources  []resource
}

// groups keeps the order in which the resources first come.
func groups(acls []kafka.ACL) (all []group) {
	var order []resource
	operations := map[resource][]kmsg.ACLOperation{}
	for _, acl := range acls {
		r := resource{acl.Resource, acl.Name, acl.Prefixed}
		if operations[r] == nil {
			order = append(order, r)
		}
		operations[r] = append(operations[r], acl.Operation)
	}
	for _, r := range order {
		slices.Sort(operations[r])
		i := slices.IndexFunc(all, func(g group) bool {
			return g.resources[0].prefixed == r.prefixed && slices.Equal(g.operations, operations[r])
		})
		if i < 0 {
			i, all = len(all), append(all, group{operations: operations[r]})
		}
		all[i].resources = append(all[i].resources, r)
	}
	return all
}
