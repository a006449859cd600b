package setting

import (
	"net/netip"
	"net/url"
	"strings"
)

// IsLoopback reports whether only this machine can reach a HOST:PORT, or a URL's host.
func IsLoopback(address string) bool {
	host := (&url.URL{Host: address}).Hostname()
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
