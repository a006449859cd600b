package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Apart makes a client with the same identity, but with connections and a client id of its own, so
// that neither c's load nor a quota on its id delays it. It owns no topic. The caller closes it.
func (c *Client) Apart(clientID string, options ...kgo.Opt) (*Client, error) {
	return New(Config{Logger: c.logger, Options: slices.Concat(c.options, []kgo.Opt{kgo.ClientID(clientID)}, options)})
}
