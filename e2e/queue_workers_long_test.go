//go:build kafka && long

package e2e

import "testing"

func TestAJobThatAKafkaJSHandlerThrowsOnEndsAsADeadLetterAtItsDefaults(t *testing.T) {
	throwInKafkaJS(t, "{}")
}
