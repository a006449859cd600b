package subscriptions

import (
	"encoding/json"
	"time"

	"penstock/internal/setting/strict"
)

// ParseRule reads a rule from a JSON object with the keys of the config file.
func ParseRule(text []byte) (rule Rule, _ error) {
	document, err := strict.ParseJSON("the subscription", text)
	if err == nil {
		err = document.Decode(&rule, nil)
	}
	return rule, err
}

// MarshalJSON writes what ParseRule reads. The fingerprint and the control log depend on it.
func (r Rule) MarshalJSON() ([]byte, error) {
	fields := map[string]any{"group": r.Group, "type": r.Type, "enforce": r.Enforced()}
	for key, value := range map[string]time.Duration{"ack_timeout": r.AckTimeout, "backoff": r.Backoff, "max_backoff": r.MaxBackoff} {
		if value != 0 {
			fields[key] = value.String()
		}
	}
	if r.IsQueue() {
		if r.Source != "" { // a caller may not be shown it
			fields["source"] = r.Source
		}
		fields["queue_topic"], fields["start"] = r.QueueTopic, r.Start
		fields["lanes"], fields["max_in_flight"], fields["max_retries"] = r.Lanes, r.MaxInFlight, r.MaxRetries
	}
	return json.Marshal(fields)
}
