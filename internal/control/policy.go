package control

import (
	"slices"
	"time"
)

// Policy is what a proxy tells its peers about its config.
type Policy struct {
	// Fingerprint is equal on proxies whose policies are. A proxy with an empty
	// one has no policy: it creates and writes nothing, and only follows the log.
	Fingerprint string
	Governs     []Scope
}

// Configure sets the policy, before Run and at every reload.
func (l *Log) Configure(policy Policy) {
	policy.Governs = slices.Clone(policy.Governs)
	l.setPolicy(func() { l.configured = policy })
}

// SetRuntimePolicies says whether a feature has policies that were defined at run time. They
// make a member of a proxy whose config has none.
func (l *Log) SetRuntimePolicies(feature string, enlisted bool) {
	l.setPolicy(func() {
		if delete(l.enlisted, feature); enlisted {
			l.enlisted[feature] = true
		}
	})
}

func (l *Log) setPolicy(change func()) {
	l.mu.Lock()
	before := l.policy
	change()
	if l.policy = l.configured; len(l.enlisted)+l.editors > 0 && l.policy.Fingerprint == "" {
		l.policy.Fingerprint = "run-time"
	}
	if l.policy.Fingerprint == before.Fingerprint && slices.Equal(l.policy.Governs, before.Governs) {
		l.mu.Unlock()
		return
	}
	if l.me != nil {
		l.me.heartbeatDue = time.Time{}
	}
	l.compareWithPeers()
	l.mu.Unlock()
	l.wakeReader.Send()
	l.wakeMember.Send()
}

func (l *Log) hasPolicy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.policy.Fingerprint != ""
}
