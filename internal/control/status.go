package control

import (
	"errors"
	"fmt"
	"time"
)

// Status is the log as this proxy sees it.
type Status struct {
	Topic string `json:"topic"`
	// Offset is how far this proxy has read.
	Offset  int64 `json:"offset"`
	Entries int   `json:"entries"`
	Ready   bool  `json:"ready"`
	// Reason says why the proxy is not ready.
	Reason string `json:"reason,omitempty"`
	// Problem says what is wrong with the topic's settings, and how to mend it.
	Problem string        `json:"problem,omitempty"`
	Proxies []ProxyStatus `json:"proxies"`
	// PoliciesDiffer means that some live proxy has other policies than this one.
	PoliciesDiffer bool `json:"policies_differ"`
	// Lacking is what live proxies govern and this one has no such entry for.
	Lacking []Scope `json:"lacking,omitempty"`
}

// ProxyStatus is one live proxy.
type ProxyStatus struct {
	ID          ProxyID `json:"id"`
	Address     string  `json:"address"`
	Self        bool    `json:"self"`
	RunsJobs    bool    `json:"runs_jobs"`
	Fingerprint string  `json:"fingerprint"`
}

// Status does no I/O.
func (l *Log) Status() Status {
	state, peers := l.State(), l.rollout.Load()
	self, _ := l.Self()
	status := Status{
		Topic: l.name, Offset: state.Next(), Entries: state.Len(), Ready: true,
		Proxies: []ProxyStatus{}, PoliciesDiffer: peers.differ, Lacking: peers.lacking,
	}
	if err := l.Ready(); err != nil {
		status.Ready, status.Reason = false, err.Error()
	}
	if err := l.settingsProblem(); err != nil {
		status.Problem = err.Error()
	}
	for _, p := range peers.live {
		status.Proxies = append(status.Proxies, ProxyStatus{p.ID, p.Address, p.ID == self, p.RunsJobs, p.Fingerprint})
	}
	return status
}

// Ready says why policies cannot be decided. With no policy, it is always nil.
func (l *Log) Ready() error {
	if _, ok := l.Self(); ok || !l.hasPolicy() {
		return nil
	}
	return l.unavailable()
}

func (l *Log) unavailable() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fmt.Errorf("%w: %w", ErrUnavailable, l.whyNotMember())
}

// whyNotMember needs mu.
func (l *Log) whyNotMember() error {
	switch {
	case l.readErr != nil:
		return l.readErr
	case l.session == nil:
		return fmt.Errorf("topic %s has not been read yet", l.name)
	case l.policy.Fingerprint == "":
		return errors.New("this proxy has no policy, and only follows it")
	case time.Now().Before(l.joinAfter):
		return fmt.Errorf("topic %s lost its history; waiting until no proxy can still act on it", l.name)
	case l.settingsErr != nil:
		return l.settingsErr
	case l.writeErr != nil:
		return fmt.Errorf("write to topic %s: %w", l.name, l.writeErr)
	case l.me == nil || !l.me.joined:
		return errors.New("this proxy has not joined yet")
	}
	return errors.New("no heartbeat was confirmed in time")
}
