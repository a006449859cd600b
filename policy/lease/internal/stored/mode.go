package stored

// Mode says what a newcomer meets while another producer holds the lease.
type Mode string

const (
	// ModeExclusive refuses it. The zero Mode does too.
	ModeExclusive Mode = "exclusive"
	// ModeWait puts it in line.
	ModeWait Mode = "wait"
	// ModeFence gives it the lease.
	ModeFence Mode = "fence"
	// ModeShared has no leases, so nothing is ever decided in it.
	ModeShared Mode = "shared"
)
