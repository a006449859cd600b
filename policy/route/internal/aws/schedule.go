package aws

// schedule decides which messages may go out together, and does no I/O.
//
// Any entry of a call may fail while the next succeeds, and calls may overtake
// each other. So a message of an ordered group is ready only once the one before
// it has been sent: a call carries many groups, and one message of each.
type schedule struct {
	ready map[destination][]*Message
	// queue lists the destinations that have ready messages, so that each gets its turn.
	queue []destination
	// after gives the next message of the same group.
	after map[*Message]*Message
	down  map[string]bool // by sink
}

func newSchedule(messages []*Message) *schedule {
	s := &schedule{ready: map[destination][]*Message{}, after: map[*Message]*Message{}, down: map[string]bool{}}
	// A group goes by the sink's name, which rules share however they write its address.
	type group struct{ service, name, id string }
	last := map[group]*Message{}
	for _, m := range messages {
		if m.Sent {
			continue
		}
		if m.ordered {
			g := group{m.destination.service, m.destination.name, m.group}
			before := last[g]
			if last[g] = m; before != nil {
				s.after[before] = m
				continue
			}
		}
		s.release(m)
	}
	return s
}

func (s *schedule) release(m *Message) {
	if len(s.ready[m.destination]) == 0 {
		s.queue = append(s.queue, m.destination)
	}
	s.ready[m.destination] = append(s.ready[m.destination], m)
}

// next takes the messages of one call, or none if none is ready.
func (s *schedule) next() []*Message {
	for len(s.queue) > 0 {
		to := s.queue[0]
		s.queue = s.queue[1:]
		ready := s.ready[to]
		delete(s.ready, to)
		if s.down[ready[0].Sink()] {
			continue
		}
		count, size := 1, ready[0].payload()
		for ; count < min(len(ready), to.callEntries); count++ {
			if size += ready[count].payload(); size > to.callBytes {
				break
			}
		}
		if count < len(ready) {
			s.ready[to], s.queue = ready[count:], append(s.queue, to)
		}
		return ready[:count:count]
	}
	return nil
}

// finish takes back a batch whose messages have their outcomes.
func (s *schedule) finish(batch []*Message) {
	for _, m := range batch {
		if m.Down {
			s.down[m.Sink()] = true
		} else if next := s.after[m]; next != nil && m.Sent {
			s.release(next)
		}
	}
}
