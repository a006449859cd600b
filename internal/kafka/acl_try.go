package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/whoami"
)

// madeUpName stands for the names that a prefix or a wildcard covers.
const madeUpName = "penstock-check"

var errNotPermitted = errors.New("not among the authorized operations")

// Lacks asks the cluster which of the needed rights the proxy's identity does not have. It changes
// nothing. Apache Kafka tells of every right that a feature needs; those of which another broker
// does not are returned as unverified. A cluster that has no authorizer grants everything.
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

// try gives errors.ErrUnsupported if there is no harmless way to find out.
func (c *Client) try(ctx context.Context, need ACL) error {
	name := need.Name
	if need.Prefixed || name == "*" || name == "" {
		name = strings.TrimSuffix(name, "*") + madeUpName
	}
	switch need.Resource {
	case kmsg.ACLResourceTypeTopic:
		return c.tryTopic(ctx, name, need.Operation)
	case kmsg.ACLResourceTypeGroup:
		return c.tryGroup(ctx, name, need.Operation)
	case kmsg.ACLResourceTypeTransactionalId:
		return c.tryTransactionalID(ctx, name, need.Operation)
	case kmsg.ACLResourceTypeUser:
		return c.tryCreateToken(ctx, strings.TrimPrefix(name, "User:"))
	default:
		return errors.ErrUnsupported
	}
}

func (c *Client) tryTopic(ctx context.Context, name string, operation kmsg.ACLOperation) error {
	reply, err := TopicRightsRequest(name).RequestWith(ctx, c.kafka)
	if err != nil {
		return err
	}
	switch operations, code := TopicRights(reply); {
	case operation == kmsg.ACLOperationCreate && code == 0:
		return nil // there is nothing left to create
	case operation == kmsg.ACLOperationCreate:
		return c.tryCreate(ctx, name)
	// Kafka gives the operations on a missing topic too. Other brokers may not.
	case code != 0 && (code != kerr.UnknownTopicOrPartition.Code || !Permits(operations, kmsg.ACLOperationDescribe)):
		return kerr.ErrorForCode(code)
	default:
		return permitted(operations, operation)
	}
}

func permitted(operations int32, operation kmsg.ACLOperation) error {
	if operations == math.MinInt32 {
		return errors.ErrUnsupported
	} else if !Permits(operations, operation) {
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

func (c *Client) tryGroup(ctx context.Context, name string, operation kmsg.ACLOperation) error {
	reply, err := GroupRightsRequest(name).RequestWith(ctx, c.kafka)
	if err != nil {
		return err
	}
	// From v6 on, a missing group is an error that hides the operations.
	switch operations, code := GroupRights(reply); {
	case code == 0:
		return permitted(operations, operation)
	case code != kerr.GroupIDNotFound.Code:
		return kerr.ErrorForCode(code)
	case operation == kmsg.ACLOperationDescribe:
		return nil
	case operation != kmsg.ACLOperationRead:
		return errors.ErrUnsupported
	}
	beat, err := (&kmsg.HeartbeatRequest{Group: name, MemberID: madeUpName}).RequestWith(ctx, c.kafka)
	if err != nil || beat.ErrorCode == kerr.UnknownMemberID.Code || beat.ErrorCode == kerr.GroupIDNotFound.Code {
		return err
	}
	return kerr.ErrorForCode(beat.ErrorCode)
}

func (c *Client) tryTransactionalID(ctx context.Context, id string, operation kmsg.ACLOperation) error {
	// Finding the coordinator takes Describe.
	find := kmsg.NewPtrFindCoordinatorRequest()
	find.CoordinatorType, find.CoordinatorKey = 1, id
	found, err := find.RequestWith(ctx, c.kafka)
	if err != nil {
		return err
	} else if found.ErrorCode != 0 || operation == kmsg.ACLOperationDescribe {
		return kerr.ErrorForCode(found.ErrorCode)
	}
	ended, err := TransactionRightsRequest(id).RequestWith(ctx, c.kafka)
	if err != nil {
		return err
	}
	_, code := TransactionRights(ended)
	if code != 0 && code != kerr.TransactionalIDAuthorizationFailed.Code {
		return errors.ErrUnsupported
	}
	return kerr.ErrorForCode(code)
}

func (c *Client) tryCreateToken(ctx context.Context, owner string) error {
	request := whoami.Request() // which is refused only after the right has been checked
	request.OwnerPrincipalType, request.OwnerPrincipalName = new("User"), &owner
	switch reply, err := request.RequestWith(ctx, c.kafka); {
	case err != nil:
		return err
	case reply.ErrorCode == kerr.DelegationTokenAuthorizationFailed.Code:
		return errNotPermitted
	case reply.ErrorCode == kerr.InvalidPrincipalType.Code && reply.Version >= 3: // earlier ones have no owner
		return nil
	}
	return errors.ErrUnsupported
}

// Principal asks a broker whom it takes the sender for, as in "User:ann". It is empty if the broker does not say.
func Principal(ctx context.Context, sender kmsg.Requestor) string {
	reply, err := whoami.Request().RequestWith(ctx, sender)
	if err != nil {
		return ""
	}
	return whoami.Principal(reply)
}
