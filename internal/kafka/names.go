package kafka

import (
	"regexp"
	"strings"

	"penstock/internal/setting"
)

// InternalPrefix begins the internal topics and the transactional ids of every deployment.
const InternalPrefix = "_penstock."

// IsReserved reports whether a topic is, by its name, Kafka's own or that of any deployment.
func IsReserved(topic string) bool {
	return strings.HasPrefix(topic, InternalPrefix) || strings.HasPrefix(topic, "__")
}

// CheckName reports a deployment name that cannot be part of a topic name.
func CheckName(name string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}$`).MatchString(name) {
		return setting.Invalid("name", "%q cannot be part of a topic name; use at most 64 ASCII letters, digits, '_' and '-'", name)
	}
	return nil
}

// Name gives the full name of one of this deployment's internal topics.
func (c *Client) Name(topic string) string { return c.prefix + topic }

// Internal reports whether a topic has a name that Name could give.
func (c *Client) Internal(topic string) bool { return strings.HasPrefix(topic, c.prefix) }

// TransactionalID gives the id under which a job writes.
func (c *Client) TransactionalID(job string) string { return c.jobPrefix + job }

// IsJobID reports whether TransactionalID could give that id.
func (c *Client) IsJobID(transactionalID string) bool {
	return strings.HasPrefix(transactionalID, c.jobPrefix)
}
