package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ACL is one right that the proxy's own identity needs.
type ACL struct {
	Resource kmsg.ACLResourceType
	Name     string
	// Prefixed makes the right cover every name that starts with Name.
	Prefixed  bool
	Operation kmsg.ACLOperation
}

func (a ACL) String() string {
	name := fmt.Sprintf("%q", a.Name)
	if a.Prefixed {
		name = "prefix " + name
	}
	return fmt.Sprintf("%s on %s %s", a.Operation, a.Resource, name)
}

// TopicACLs lists operations on a topic. A glob widens to a prefix, which is
// the nearest thing that Kafka has.
func TopicACLs(name string, operations ...kmsg.ACLOperation) []ACL {
	return acls(kmsg.ACLResourceTypeTopic, name, operations)
}

// GroupACLs is TopicACLs for a group.
func GroupACLs(name string, operations ...kmsg.ACLOperation) []ACL {
	return acls(kmsg.ACLResourceTypeGroup, name, operations)
}

// OwnedTopicACLs lists what it takes to create, check, read and write a topic.
func OwnedTopicACLs(name string) []ACL {
	return TopicACLs(name, kmsg.ACLOperationCreate, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationRead, kmsg.ACLOperationWrite)
}

func acls(resource kmsg.ACLResourceType, name string, operations []kmsg.ACLOperation) []ACL {
	acl := ACL{Resource: resource, Name: name}
	switch wild := strings.IndexAny(name, "*?"); {
	case wild == 0:
		acl.Name = "*"
	case wild > 0:
		acl.Name, acl.Prefixed = name[:wild], true
	}
	list := make([]ACL, len(operations))
	for i, operation := range operations {
		acl.Operation = operation
		list[i] = acl
	}
	return list
}

// Lacks asks the cluster which of the needed rights the proxy's identity does
// not have. It changes nothing, so some rights cannot be tried, such as writing
// to a topic that does not exist yet: those are returned as unverified. A
// cluster that has no authorizer grants everything.
func (c *Client) Lacks(ctx context.Context, needs []ACL) (lacking, unverified []ACL, err error) {
	if secured, err := c.HasAuthorizer(ctx); !secured {
		return nil, nil, err
	}
	// A new cluster has yet to choose its coordinators.
	retriable := func(err error) bool { return kerr.IsRetriable(err) && !errors.Is(err, kerr.UnknownTopicOrPartition) }
	for i, need := range needs {
		if slices.Contains(needs[:i], need) {
			continue
		}
		switch err := Backoff().Retry(ctx, retriable, func() error { return c.try(ctx, need) }); {
		case err == nil:
		case errors.Is(err, errNotPermitted), errors.Is(err, kerr.TopicAuthorizationFailed),
			errors.Is(err, kerr.GroupAuthorizationFailed), errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
			lacking = append(lacking, need)
		case errors.Is(err, errors.ErrUnsupported), errors.Is(err, kerr.UnknownTopicOrPartition):
			unverified = append(unverified, need)
		default:
			return nil, nil, fmt.Errorf("check %s: %w", need, err)
		}
	}
	return lacking, unverified, nil
}

var errNotPermitted = errors.New("not among the authorized operations")

// try gives errors.ErrUnsupported if there is no harmless way to find out.
func (c *Client) try(ctx context.Context, need ACL) error {
	name := need.Name
	if need.Prefixed || name == "*" {
		name = strings.TrimSuffix(name, "*") + "penstock-check"
	}
	var operations int32
	switch need.Resource {
	case kmsg.ACLResourceTypeTopic:
		reply, err := TopicRightsRequest(name).RequestWith(ctx, c.kafka)
		if err != nil {
			return err
		}
		var code int16
		operations, code = TopicRights(reply)
		if need.Operation == kmsg.ACLOperationCreate {
			if code == 0 {
				return nil // there is nothing left to create
			}
			return c.tryCreate(ctx, name)
		}
		if code != 0 {
			return kerr.ErrorForCode(code)
		}
	case kmsg.ACLResourceTypeGroup:
		reply, err := GroupRightsRequest(name).RequestWith(ctx, c.kafka)
		if err != nil {
			return err
		}
		var code int16
		// From v6 on, a missing group is an error that hides the operations.
		if operations, code = GroupRights(reply); code == kerr.GroupIDNotFound.Code {
			return errors.ErrUnsupported
		} else if code != 0 {
			return kerr.ErrorForCode(code)
		}
	case kmsg.ACLResourceTypeTransactionalId:
		// Finding the coordinator takes Describe, which Write implies.
		request := kmsg.NewPtrFindCoordinatorRequest()
		request.CoordinatorType, request.CoordinatorKey = 1, name
		reply, err := request.RequestWith(ctx, c.kafka)
		if err == nil && reply.ErrorCode == kerr.TransactionalIDAuthorizationFailed.Code {
			return errNotPermitted
		}
		return errors.Join(err, errors.ErrUnsupported)
	default:
		return errors.ErrUnsupported
	}
	if !Permits(operations, need.Operation) {
		return errNotPermitted
	}
	return nil
}

func (c *Client) tryCreate(ctx context.Context, name string) error {
	err := c.validateTopic(ctx, kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: 1, ReplicationFactor: -1})
	if errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return errNotPermitted
	}
	if _, answered := errors.AsType[*kerr.Error](err); answered {
		return nil // the broker checks the right before all else
	}
	return err
}
