package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ACLPattern is the topics that some ACLs are about.
type ACLPattern struct {
	Name     string
	Prefixed bool
}

// HasAuthorizer reports whether the cluster checks rights at all. Asking takes none.
func (c *Client) HasAuthorizer(ctx context.Context) (bool, error) {
	reply, err := c.describeACLs(ctx, kmsg.ACLResourceTypeCluster)
	if err != nil {
		return false, fmt.Errorf("ask whether the cluster has ACLs: %w", err)
	}
	return reply.ErrorCode != kerr.SecurityDisabled.Code, nil
}

// TopicACLPatterns lists what the topics' ACLs are about. Without Describe on
// the cluster, its error wraps kerr.ClusterAuthorizationFailed.
func (c *Client) TopicACLPatterns(ctx context.Context) (map[ACLPattern]bool, error) {
	reply, err := c.describeACLs(ctx, kmsg.ACLResourceTypeTopic)
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	if err != nil && !errors.Is(err, kerr.SecurityDisabled) {
		return nil, fmt.Errorf("list the topics' ACLs: %w", err)
	}
	patterns := map[ACLPattern]bool{}
	for _, resource := range reply.Resources {
		patterns[ACLPattern{resource.ResourceName, resource.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed}] = true
	}
	return patterns, nil
}

func (c *Client) describeACLs(ctx context.Context, resource kmsg.ACLResourceType) (*kmsg.DescribeACLsResponse, error) {
	request := kmsg.NewPtrDescribeACLsRequest()
	request.ResourceType, request.ResourcePatternType = resource, kmsg.ACLResourcePatternTypeAny
	request.Operation, request.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
	return request.RequestWith(ctx, c.kafka)
}
