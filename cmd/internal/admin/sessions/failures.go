package sessions

import (
	"hash/maphash"
	"net/http"
	"net/netip"

	"golang.org/x/time/rate"

	"penstock/feature/api"
)

const (
	failuresAtOnce    = 10
	failuresPerSecond = 1
)

// failures limits each address's failed logins. Addresses share a fixed number of allowances, by a secret hash.
type failures struct {
	seed       maphash.Seed
	allowances [4096]*rate.Limiter
}

func newFailures() *failures {
	f := &failures{seed: maphash.MakeSeed()}
	for i := range f.allowances {
		f.allowances[i] = rate.NewLimiter(failuresPerSecond, failuresAtOnce)
	}
	return f
}

func (f *failures) of(address netip.Addr) *rate.Limiter {
	if address.Is6() { // one host has a whole /64
		address = netip.PrefixFrom(address, 64).Masked().Addr()
	}
	return f.allowances[maphash.Comparable(f.seed, address)%uint64(len(f.allowances))]
}

func (f *failures) check(address netip.Addr) error {
	if f.of(address).Tokens() < 1 {
		return api.Refuse(http.StatusTooManyRequests, "too many logins from this address have failed; wait a few seconds")
	}
	return nil
}

func (f *failures) add(address netip.Addr) { f.of(address).Reserve() }
