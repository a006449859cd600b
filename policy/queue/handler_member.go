package queue

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/groups"
	"penstock/internal/kafka"
	"penstock/proxy"
)

const (
	// kafkaJSAssignor is how KafkaJS shows in a join. It sends heartbeats only between jobs.
	kafkaJSAssignor = "RoundRobinAssigner"
	minKeepAlive    = 250 * time.Millisecond
)

// member is what a connection has shown of a classic member of a queue's group.
type member struct {
	// group is set once the broker has taken the client for a member.
	group string
	// steady is true if its heartbeats have given it no cause to join again. One that does
	// so all the same, and keeps no lanes, has given up on its records. rejoined then has its id.
	steady   bool
	rejoined string

	// keepAlive, if set, is the time between the heartbeats that are sent in the client's stead.
	keepAlive time.Duration
	heartbeat kmsg.HeartbeatRequest
	spoke     time.Time
	timer     *time.Timer
}

func (m *member) reset() {
	if m.timer != nil {
		m.timer.Stop()
	}
	*m = member{}
}

func (m *member) join(request *kmsg.JoinGroupRequest) {
	keeps := slices.ContainsFunc(request.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool {
		return groups.Cooperative(p.Name) && len(groups.ReadSubscription(p.Metadata).Owned) > 0
	})
	unasked := m.steady && m.group == request.Group && !keeps
	if m.reset(); unasked {
		m.rejoined = request.MemberID
	}
	if slices.ContainsFunc(request.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return p.Name == kafkaJSAssignor }) {
		m.keepAlive = max(time.Duration(request.SessionTimeoutMillis)*time.Millisecond/3, minKeepAlive)
	}
}

func (m *member) takeRejoined(group string) (ids []string) {
	if m.group == group && m.rejoined != "" {
		ids, m.rejoined = []string{m.rejoined}, ""
	}
	return ids
}

// followClassic is for a classic member's SyncGroup and Heartbeat.
func (h *handler) followClassic(r *proxy.Request, id string, generation int32, q *queue) {
	onReply(r, func(reply kmsg.Response) {
		m := &h.member
		heartbeat, _ := reply.(*kmsg.HeartbeatResponse)
		synced, _ := reply.(*kmsg.SyncGroupResponse)
		if m.steady = heartbeat != nil && heartbeat.ErrorCode == 0; !m.steady && (synced == nil || synced.ErrorCode != 0) {
			return
		}
		m.group, m.spoke = q.group, time.Now()
		m.heartbeat = kmsg.HeartbeatRequest{Version: 1, Group: q.group, MemberID: id, Generation: generation}
		h.planKeepAlive()
	})
}

func (h *handler) planKeepAlive() {
	switch m := &h.member; {
	case m.keepAlive == 0 || m.group == "":
	case m.timer == nil:
		m.timer = time.AfterFunc(m.keepAlive, func() { h.conn.Resume(h.sendKeepAlive) })
	default:
		m.timer.Reset(m.keepAlive)
	}
}

// sendKeepAlive keeps a member in the group through a job that outlasts its session, for as long as it stays
// connected and may hold a record. Were it dropped, KafkaJS would not even try to commit the job.
func (h *handler) sendKeepAlive() {
	q, heartbeat := h.m.find(h.member.group), h.member.heartbeat
	if q == nil || h.member.timer == nil || h.conn.ClientHungUp() || time.Since(h.member.spoke) >= q.rule.AckTimeout {
		return
	}
	h.conn.Ask(&heartbeat, func(reply kmsg.Response) {
		if code := reply.(*kmsg.HeartbeatResponse).ErrorCode; code == 0 || code == kerr.RebalanceInProgress.Code {
			h.planKeepAlive()
		}
	})
}

func committerOf(request *kmsg.OffsetCommitRequest) *groups.Committer {
	return &groups.Committer{Member: request.MemberID, Instance: kafka.OrEmpty(request.InstanceID), Generation: request.Generation}
}
