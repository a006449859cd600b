package sessions

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/feature/api"
	"penstock/internal/kafka"
	"penstock/internal/setting"
)

const (
	// RightsLifetime is how long a broker's answer is used.
	RightsLifetime = 5 * time.Second
	maxAnswers     = 16_384
)

type question struct {
	resource kmsg.ACLResourceType
	name     string
}

// answers are the broker's bit fields of operations. They expire together.
type answers struct {
	operations map[question]int32
	// hasAuthorizer is nil until it is needed.
	hasAuthorizer *bool
	expires       time.Time
	revision      context.Context
}

// Permitted is api.Login's.
func (l *Login) Permitted(ctx context.Context, operation api.Operation, resource kmsg.ACLResourceType, names []string) (map[string]bool, error) {
	allowed := map[string]bool{}
	if len(names) == 0 {
		return allowed, nil
	}
	err := l.pool.use(ctx, l, func(ctx context.Context, s *session) error {
		if time.Now().After(s.answers.expires) || s.answers.revision.Err() != nil {
			s.answers = answers{operations: map[question]int32{}, expires: time.Now().Add(RightsLifetime), revision: l.pool.deps.Revision()}
		}
		if counts, err := l.counts(ctx, s, operation, resource); err != nil || !counts {
			return err
		}
		operations, err := l.operations(ctx, s, resource, names)
		for _, name := range names {
			if kafka.Permits(operations[name], operation) {
				allowed[name] = true
			}
		}
		return err
	})
	return allowed, err
}

// counts reports whether the broker's word on an operation is enough. It allows everything where there is no
// authorizer, and may allow Alter on the cluster to all where there is one.
func (l *Login) counts(ctx context.Context, s *session, operation api.Operation, resource kmsg.ACLResourceType) (bool, error) {
	switch {
	case operation == api.Describe, operation == api.Read, operation == api.Write, l.pool.deps.Config().isOperator(l.Principal()):
		return true, nil
	case resource == kmsg.ACLResourceTypeCluster:
		return false, nil
	case s.answers.hasAuthorizer == nil:
		has, err := l.pool.deps.HasAuthorizer(ctx)
		if err != nil {
			return false, err
		}
		s.answers.hasAuthorizer = &has
	}
	return *s.answers.hasAuthorizer, nil
}

func (l *Login) operations(ctx context.Context, s *session, resource kmsg.ACLResourceType, names []string) (map[string]int32, error) {
	found, unknown := map[string]int32{}, map[string]bool{}
	for _, name := range names {
		if operations, known := s.answers.operations[question{resource, name}]; known {
			found[name] = operations
		} else if len(name) <= setting.MaxTopicLength || resource == kmsg.ACLResourceTypeGroup && len(name) <= math.MaxInt16 {
			unknown[name] = true
		}
	}
	if len(unknown) == 0 {
		return found, nil
	}
	var told map[string]int32
	var err error
	switch resource {
	case kmsg.ACLResourceTypeTopic:
		told, err = l.pool.deps.TopicOperations(ctx, s.client, slices.Collect(maps.Keys(unknown)))
	case kmsg.ACLResourceTypeGroup:
		told, err = groupOperations(ctx, s.client, slices.Collect(maps.Keys(unknown)))
	case kmsg.ACLResourceTypeCluster:
		told, err = clusterOperations(ctx, s.client)
	default:
		err = fmt.Errorf("no broker reports the rights to a %v", resource)
	}
	if err != nil {
		return nil, err
	}
	for name := range unknown {
		if found[name] = told[name]; len(s.answers.operations) < maxAnswers && len(name) <= setting.MaxTopicLength {
			s.answers.operations[question{resource, name}] = told[name]
		}
	}
	return found, nil
}

// groupOperations asks each group's coordinator, which is not named to a principal that may not describe the group.
func groupOperations(ctx context.Context, client *kgo.Client, groups []string) (map[string]int32, error) {
	operations := map[string]int32{}
	for _, shard := range client.RequestSharded(ctx, &kmsg.DescribeGroupsRequest{Groups: groups, IncludeAuthorizedOperations: true}) {
		failures := []error{shard.Err}
		if reply, ok := shard.Resp.(*kmsg.DescribeGroupsResponse); ok {
			for _, group := range reply.Groups {
				operations[group.Group], failures = group.AuthorizedOperations, append(failures, kerr.ErrorForCode(group.ErrorCode))
			}
		}
		for _, err := range failures {
			if err != nil && !errors.Is(err, kerr.GroupAuthorizationFailed) {
				return nil, fmt.Errorf("ask for the rights to groups: %w", err)
			}
		}
	}
	return operations, nil
}

func clusterOperations(ctx context.Context, client *kgo.Client) (map[string]int32, error) {
	request := brokersRequest()
	request.IncludeClusterAuthorizedOperations = true
	reply, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("ask for the rights to the cluster: %w", err)
	}
	return map[string]int32{"": reply.AuthorizedOperations}, nil
}
