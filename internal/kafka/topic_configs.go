package kafka

import (
	"context"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Configs gives the settings in force on a topic, defaults included. The map is shared, so only read it.
func (c *Client) Configs(ctx context.Context, name string) (map[string]string, error) {
	found, err := c.settings.get(ctx, name)
	configs, err := resultOf(found, err, name)
	if err != nil {
		return nil, fmt.Errorf("read the settings of topic %s: %w", name, err)
	}
	return configs, nil
}

// SettledConfigs is Configs for a topic that may be new.
func (c *Client) SettledConfigs(ctx context.Context, name string) (configs map[string]string, err error) {
	err = WhileSettling(ctx, func() (err error) {
		configs, err = c.Configs(ctx, name)
		return err
	})
	return configs, err
}

func (c *Client) askConfigs(ctx context.Context, names []string) (map[string]result[map[string]string], error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range names {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name})
	}
	reply, err := request.RequestWith(ctx, c.kafka)
	if err != nil {
		return nil, err
	}
	found := make(map[string]result[map[string]string], len(names))
	for _, resource := range reply.Resources {
		configs := make(map[string]string, len(resource.Configs))
		for _, config := range resource.Configs {
			if config.Value != nil {
				configs[config.Name] = *config.Value
			}
		}
		found[resource.ResourceName] = result[map[string]string]{configs, brokerError(resource.ErrorCode, resource.ErrorMessage)}
	}
	return found, nil
}

// BatchLimit is the largest batch that a topic takes, up to MaxCopyBytes.
func (c *Client) BatchLimit(ctx context.Context, name string) (int, error) {
	configs, err := c.SettledConfigs(ctx, name)
	if limit, unset := strconv.Atoi(configs[maxMessageBytes]); unset == nil {
		return min(limit, MaxCopyBytes), err
	}
	return defaultBatchLimit, err
}

// defaultBatchLimit is Kafka's, for a cluster that does not report its own.
const defaultBatchLimit = 1 << 20
