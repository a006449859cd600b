package service

import (
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"penstock/cmd/internal/config"
	"penstock/feature/api"
	"penstock/internal/control"
	"penstock/internal/job"
	"penstock/internal/kafka"
)

// status is the answer of GET /v1/status.
type status struct {
	Version         string                       `json:"version"`
	Started         time.Time                    `json:"started"`
	Ready           bool                         `json:"ready"`
	Reason          string                       `json:"reason,omitempty"`
	Roles           []string                     `json:"roles"`
	Policy          string                       `json:"policy"`
	LastReload      *reloadStatus                `json:"last_reload"`
	Brokers         []broker                     `json:"brokers"`
	Control         control.Status               `json:"control"`
	Jobs            []job.Status                 `json:"jobs"`
	UnderReplicated []kafka.UnderReplicatedTopic `json:"under_replicated_topics"`
}

type broker struct {
	NodeID  int32  `json:"node_id"`
	Address string `json:"address"`
}

func (s *Service) status() status {
	settings := s.config.Load()
	report := status{
		Version: s.version, Started: s.started.UTC(), Ready: true,
		Roles: settings.Cluster.Roles, Policy: settings.Fingerprint(), LastReload: s.lastReload.Load(),
		Brokers: []broker{}, UnderReplicated: s.underReplicatedTopics(),
		Control: s.host.Control.Status(),
		Jobs:    append([]job.Status{}, s.host.Jobs.Status()...),
	}
	addresses := s.proxy.Brokers()
	for _, id := range slices.Sorted(maps.Keys(addresses)) {
		report.Brokers = append(report.Brokers, broker{id, addresses[id]})
	}
	if err := s.Ready(); err != nil {
		report.Ready, report.Reason = false, err.Error()
	}
	return report
}

// describeSelf names this proxy to its peers. Behind a load balancer they all
// advertise the same host, so the machine's name says more.
func describeSelf(settings *config.Config) string {
	host, port, _ := net.SplitHostPort(settings.Listen)
	if name, err := os.Hostname(); err == nil {
		host = name
	}
	return net.JoinHostPort(host, port)
}

// adminURL is where this proxy's peers send callers. The machine's name stands in for a wildcard.
func adminURL(settings *config.Config) string {
	host, port, _ := net.SplitHostPort(settings.Admin.Listen)
	if port == "0" {
		return ""
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host, _, _ = net.SplitHostPort(describeSelf(settings))
	}
	if settings.Admin.TLS != nil {
		return "https://" + net.JoinHostPort(host, port)
	}
	return "http://" + net.JoinHostPort(host, port)
}

// statusFor leaves out the jobs' errors, which may quote records, for a caller that some filter restricts.
func (s *Service) statusFor(c *api.Call) any {
	report := s.status()
	for i := range report.Jobs {
		if report.Jobs[i].Error != "" && c.Unrestricted(s.host.Filters, "*") != nil {
			report.Jobs[i].Error = "the error is shown only to a caller that no filter restricts"
		}
	}
	return report
}
