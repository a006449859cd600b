package copies

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"penstock/internal/kafka"
)

// aclLifetime keeps refused clients, which ask again every second, from having the ACLs listed as often.
const aclLifetime = 5 * time.Second

// aclCache has the topics' ACLs as the proxy's own identity last saw them.
type aclCache struct {
	cluster *kafka.Client

	mu      sync.Mutex
	acls    map[kafka.ACLPattern]bool
	err     error
	expires time.Time
}

// list gives none if the proxy may not list ACLs. It waits for the network.
func (c *aclCache) list(ctx context.Context) (map[kafka.ACLPattern]bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.expires) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if c.acls, c.err = c.cluster.TopicACLPatterns(ctx); errors.Is(c.err, kerr.ClusterAuthorizationFailed) {
			c.err = nil
		}
		c.expires = time.Now().Add(aclLifetime)
	}
	return c.acls, c.err
}
