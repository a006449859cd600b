package control

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"penstock/internal/control/internal/replay"
)

// restoreBytes of keys and values fit in a command however they are escaped, unless one entry has more.
const restoreBytes = maxCommandBytes / 8

// restoration is how far a lost log has been written back. Every command of it is conditional on this
// entry and rewrites it, so that proxies which remember different amounts write one after another.
type restoration struct {
	// Through is the offset in the lost log below which all is back.
	Through int64 `json:"through"`
	// Earlier has the generations of the commands before the one that wrote this.
	Earlier []int64 `json:"earlier,omitempty"`
}

func restorations() Collection[restoration] {
	return Collection[restoration]{Prefix: "control/restored/", Format: 1}
}

// lostHistory is the last state that this proxy read from a topic that has been deleted or cut short.
type lostHistory struct {
	state             *State
	topic             string // its id
	transientPrefixes []string
}

func (h *lostHistory) isDurable(key string) bool {
	has := func(prefix string) bool { return strings.HasPrefix(key, prefix) }
	return !has(restorations().Prefix) && !slices.ContainsFunc(h.transientPrefixes, has)
}

// plan gives the next command that brings the history into the state of the topic with that id, or an
// empty one when all is there. It undoes nothing that has been decided since the loss.
func (h *lostHistory) plan(state *State, topic string) (Command, error) {
	name := h.topic
	for h.state.HasPrefix(restorations().Prefix + name) { // one topic may be cut short twice
		name += "+"
	}
	before, err := restorations().Get(state, name)
	var next restoration
	if before != nil {
		marker, _ := state.Get(restorations().Prefix + name)
		next = restoration{Through: before.Through, Earlier: append(before.Earlier, marker.Generation)}
	}
	if err != nil || next.Through >= h.state.Next() {
		return Command{}, err
	}
	var command Command
	size := 0
	add := func(key, value string, now Entry) bool {
		if size += 2*len(key) + len(value) + 16; size > restoreBytes && command.If != nil {
			return false
		}
		command.If = append(command.If, Condition{key, now.Generation})
		return true
	}
	for key, then := range h.state.Range("") {
		now, present := state.Get(key)
		outdated := slices.Contains(next.Earlier, now.Generation) || topic == h.topic && now.Generation < then.Generation
		if h.isDurable(key) && then.Generation > next.Through && (!present || outdated && now.Value != then.Value) && add(key, then.Value, now) {
			command.Put = append(command.Put, Put{key, then.Value})
		}
	}
	for key, now := range state.Range("") {
		if _, known := h.state.Get(key); !known && h.isDurable(key) && slices.Contains(next.Earlier, now.Generation) && add(key, "", now) {
			command.Delete = append(command.Delete, key)
		}
	}
	if size <= restoreBytes {
		next.Through = h.state.Next()
	}
	return command.And(restorations().Set(state, name, &next)), nil
}

// writeBack puts the lost history into a log that is being loaded. Each command comes from a member that
// joins and leaves for it, since the proxy itself must wait for its peers to notice the loss.
func (r *reader) writeBack(ctx context.Context, to *session, machine *replay.Machine) error {
	l := r.log
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for entries := 0; ; {
		command, err := r.lost.plan(machine.State(), to.topic.HexID())
		if err != nil {
			return err
		}
		if command.Put == nil {
			l.logger.Info("the control log has all that this proxy remembers of the lost one", zap.Int("entries_sent", entries))
			return nil
		}
		entries += len(command.Put) - 1
		profile := &replay.Profile{Address: l.config.Address, TimeoutMillis: l.config.HeartbeatTimeout.Milliseconds()}
		records := []replay.Record{{Type: replay.TypeJoin, Read: machine.Next(), Profile: profile}, command.record(), {Type: replay.TypeLeave}}
		id, stored := newProxyID(), make([]*kgo.Record, len(records))
		for i, record := range records {
			record.Proxy, record.Sequence = id, int64(i+1)
			stored[i] = to.stored(record)
		}
		if err := to.client.Kafka().ProduceSync(ctx, stored...).FirstErr(); err != nil {
			return fmt.Errorf("write the lost entries back to topic %s: %w", l.name, err)
		}
		if err := r.readUpTo(ctx, to, machine, stored[len(stored)-1].Offset+1); err != nil {
			return err
		}
	}
}
