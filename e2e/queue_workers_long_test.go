//go:build kafka && long

package e2e

import "testing"

func TestAJobThatAKafkaJSHandlerThrowsOnEndsAsADeadLetterAtItsDefaults(t *testing.T) {
	throwInKafkaJS(t, "{}")
}

func TestKeyOrderHoldsThroughJoinsLeavesRetriesAndAKilledDispatcher(t *testing.T) {
	c := newWorkerPool(t, "type: key_shared, max_retries: 10")
	c.keepKeyOrder(c.killDispatcher)
}
