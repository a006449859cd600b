package config

import (
	"fmt"
	"net/netip"
)

// Network is a range of addresses in CIDR form, or one address.
type Network struct{ netip.Prefix }

// UnmarshalText reads 10.0.0.0/8 or 10.0.0.7.
func (n *Network) UnmarshalText(text []byte) error {
	if address, err := netip.ParseAddr(string(text)); err == nil {
		address = address.Unmap()
		n.Prefix = netip.PrefixFrom(address, address.BitLen())
		return nil
	}
	prefix, err := netip.ParsePrefix(string(text))
	if err != nil {
		return fmt.Errorf("%q is not an IP address or a range such as 10.0.0.0/8", text)
	}
	n.Prefix = prefix.Masked()
	return nil
}
