package proxy

import (
	"penstock/proxy/internal/buffer"
	"penstock/wire"
)

const (
	// A frame is first judged on this many bytes, or on all of it if it is
	// shorter. That nearly always covers the header and the first batch header.
	firstLookBytes = 1 << 10
	// A buffer is at most this many times the bytes that have arrived, so a
	// stated size alone takes no memory.
	growthFactor = 8
	// When this much of a frame is missing, it is read straight into its buffer.
	directReadBytes = 32 << 10
)

// A side gives meaning to the frames of one direction.
type side interface {
	// busy reports that no new frame may begin yet.
	busy() bool
	// inject returns a frame of the proxy's own that is due before any other.
	inject() []byte
	// judge decides the stream's current frame, which may be incomplete.
	judge() Verdict
	// passing sees each later piece of a frame that was forwarded incomplete.
	passing(piece []byte)
	// opaque is how many of the frame's next bytes passing need not see.
	opaque() int
	// skipped is told of such bytes in its place.
	skipped(n int)
	// finish is called when the last byte of a frame has gone or been dropped.
	finish()
	// fail stops the direction at the current frame.
	fail(reason closeReason, cause error)
}

// stream cuts the bytes of one direction into frames, and sends them to an
// outbox as its side decides.
type stream struct {
	side     side
	out      buffer.Outbox
	maxFrame int

	frame    []byte // what has arrived of the frame being judged
	size     int    // of the current frame; 0 until known
	replaced bool   // frame is an interceptor's, not the input's

	held   []byte // the current frame, when it has to wait
	need   int    // held is judged again at this length
	parked bool
	shared bool // another goroutine may be reading held

	remaining int  // bytes still to come of a frame that has been decided
	dropping  bool // they go nowhere
	spliced   bool // no read has filled its buffer since bytes last went through the pipe

	unread  []byte // arrived while parked or busy
	begun   uint64 // frames so far
	fresh   bool   // set by each feed, for the side to clear
	stopped bool
}

func (s *stream) complete() bool { return len(s.frame) == s.size }

// midFrame reports that the peer has begun a frame and not finished it.
func (s *stream) midFrame() bool { return s.remaining > 0 || s.held != nil && !s.parked }

// wantsInput is false while any reason to pause holds.
func (s *stream) wantsInput() bool {
	return s.stopped || !s.parked && s.unread == nil && s.out.Empty()
}

// receive takes bytes from the socket. The outbox may borrow them.
func (s *stream) receive(in []byte) {
	if rest := s.feed(in); len(rest) > 0 {
		s.unread = s.out.Memory.CopyOf(rest)
	}
}

// proceed goes on from where a pause left off, and reports whether it got anywhere.
func (s *stream) proceed() bool {
	if s.parked || s.unread != nil && s.held == nil && s.side.busy() {
		return false
	}
	unread, begun, wasHeld := s.unread, s.begun, s.held != nil
	s.unread = nil
	s.receive(unread)
	if unread != nil {
		s.out.Keep()
		s.out.Memory.Release(unread)
	}
	return s.begun != begun || wasHeld && s.held == nil
}

// feed consumes as much of in as it may, and returns the rest.
func (s *stream) feed(in []byte) []byte {
	for s.fresh = true; !s.stopped; {
		switch {
		case s.parked:
			return in
		case s.held != nil:
			if in = s.gather(in); len(s.held) < s.need {
				return nil
			}
			s.offer(s.held)
		case s.remaining > 0:
			if len(in) == 0 {
				return nil
			}
			in = s.pass(in)
		default:
			if own := s.side.inject(); own != nil {
				s.begun++
				s.held, s.size, s.need = s.out.Memory.Adopt(own), len(own), len(own)
			} else if len(in) == 0 || s.side.busy() {
				return in
			} else {
				in = s.begin(in)
			}
		}
	}
	s.discard()
	return nil
}

func (s *stream) begin(in []byte) (rest []byte) {
	s.begun++
	s.size, s.need = 0, wire.SizeBytes
	if len(in) >= wire.SizeBytes && !s.learnSize(in) {
		return nil
	}
	if len(in) < s.need {
		s.held = s.out.Memory.CopyOf(in)
		return nil
	}
	n := min(len(in), s.size)
	s.offer(in[:n])
	return in[n:]
}

func (s *stream) learnSize(start []byte) bool {
	size, err := wire.FrameSize(start, s.maxFrame)
	if err != nil {
		s.fail(explainSize(start, err))
		return false
	}
	s.size, s.need = size, min(size, firstLookBytes)
	return true
}

// gather moves the bytes of the held frame out of in.
func (s *stream) gather(in []byte) (rest []byte) {
	if s.size == 0 {
		in = s.hold(in, wire.SizeBytes)
		if len(s.held) < wire.SizeBytes {
			return nil
		}
		if !s.learnSize(s.held) {
			s.discard()
			return nil
		}
	}
	return s.hold(in, s.size)
}

func (s *stream) hold(in []byte, upTo int) (rest []byte) {
	n := min(len(in), upTo-len(s.held))
	s.reserve(len(s.held) + n)
	s.held = append(s.held, in[:n]...)
	return in[n:]
}

func (s *stream) reserve(length int) {
	if length > cap(s.held) {
		grown := append(s.out.Memory.Take(max(length, min(s.size, length*growthFactor))), s.held...)
		s.out.Memory.Release(s.held)
		s.held = grown
	}
}

// space returns where a large held frame's next bytes can be read with no copy,
// or nil. The reader then calls filled.
func (s *stream) space() []byte {
	if len(s.held) < directReadBytes || s.need-len(s.held) < directReadBytes {
		return nil
	}
	s.reserve(len(s.held) + directReadBytes)
	return s.held[len(s.held):min(cap(s.held), s.size)]
}

func (s *stream) filled(n int) {
	s.held = s.held[:len(s.held)+n]
	s.feed(nil)
}

// offer has the side judge a frame, and carries out the verdict.
func (s *stream) offer(frame []byte) {
	s.frame, s.replaced = frame, false
	verdict := s.side.judge()
	if s.replaced {
		s.out.Memory.Release(s.held)
		s.held = s.out.Memory.Adopt(s.frame)
	}
	frame, s.frame = s.frame, nil
	switch {
	case s.stopped:
	case verdict == Forward || verdict == consumed:
		s.dispatch(frame, verdict == consumed)
	default:
		s.wait(frame, verdict)
	}
}

func (s *stream) dispatch(frame []byte, drop bool) {
	s.remaining, s.dropping = s.size-len(frame), drop
	switch {
	case drop:
		s.out.Memory.Release(s.held)
	case s.held != nil:
		s.out.Give(s.held)
	default:
		s.out.Lend(frame)
	}
	s.held, s.shared = nil, false
	if s.remaining == 0 {
		s.side.finish()
	}
}

func (s *stream) wait(frame []byte, verdict Verdict) {
	s.parked = verdict == Park
	switch verdict {
	case Park:
		s.need = len(frame)
	case NeedWhole:
		s.need = s.size
	default:
		s.need = len(frame) + 1
	}
	if s.held == nil {
		s.held = append(s.out.Memory.Take(min(s.size, len(frame)*growthFactor)), frame...)
	}
}

func (s *stream) pass(in []byte) (rest []byte) {
	piece := in[:min(len(in), s.remaining)]
	if !s.dropping {
		s.side.passing(piece)
		s.out.Lend(piece)
	}
	if s.remaining -= len(piece); s.remaining == 0 {
		s.side.finish()
	}
	return in[len(piece):]
}

// skip is pass for bytes that were forwarded without being read.
func (s *stream) skip(n int) {
	s.side.skipped(n)
	if s.remaining -= n; s.remaining == 0 {
		s.side.finish()
		s.feed(nil)
	}
}

func (s *stream) replace(frame []byte) { s.frame, s.size, s.replaced = frame, len(frame), true }

func (s *stream) fail(reason closeReason, cause error) Verdict {
	s.side.fail(reason, cause)
	return consumed
}

// stop has all further input dropped. What is in the outbox still goes.
func (s *stream) stop() {
	s.stopped, s.parked = true, false
	if s.frame == nil { // otherwise a handler is still reading it, and feed cleans up
		s.discard()
	}
}

func (s *stream) discard() {
	if s.shared {
		s.out.Memory.Add(-int64(cap(s.held))) // left to the collector, and not used again
	} else {
		s.out.Memory.Release(s.held)
	}
	s.out.Memory.Release(s.unread)
	s.held, s.unread = nil, nil
}
