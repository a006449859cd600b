package proxy

import "penstock/proxy/internal/socket"

const (
	// Fewer bytes than this are cheaper to copy along with their neighbours.
	leastSplicedBytes = 32 << 10
	// Where one run of records has ended another often begins, so only enough is read to judge it.
	afterSpliceReadBytes = 4 << 10
)

// spliceable is how many of the stream's next bytes may go from socket to socket within the kernel.
func (l *link) spliceable(from, to *socket.Socket, s *stream) int {
	if s.remaining < leastSplicedBytes || s.stopped || s.dropping || s.out.Abandoned() || !s.out.Empty() || !l.loop.pipe.Joins(from, to) {
		return 0
	}
	if n := min(s.remaining, s.side.opaque()); n >= leastSplicedBytes {
		return n
	}
	return 0
}

// splice moves at most limit bytes. What the other socket refuses goes the usual way.
func (l *link) splice(from, to *socket.Socket, s *stream, limit int) error {
	spare := l.loop.buffer()
	n, refused, err := l.loop.pipe.Splice(from, to, spare[:min(limit, len(spare))])
	if n == 0 {
		return err
	}
	s.out.Lend(refused)
	l.loop.tick()
	l.progressed, s.spliced = true, true
	s.skip(n)
	return nil
}
