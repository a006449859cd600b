package chaos

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Mask returns Front's address for each broker, and from then on has Metadata and FindCoordinator replies name the relay
// too. So it needs no brokers that advertise it, and works on a shared cluster as long as no leader moves.
func (r *Relay) Mask(brokers ...string) (fronts []string, _ error) {
	r.masking.Store(true)
	for _, broker := range brokers {
		front, err := r.Front(broker)
		if err != nil {
			return nil, err
		}
		fronts = append(fronts, front)
	}
	return fronts, nil
}

func (r *Relay) masks(h requestHeader) bool {
	return r.masking.Load() && (h.key == kmsg.Metadata || h.key == kmsg.FindCoordinator)
}

// mask returns the reply to a request with the relay's addresses in place of the brokers'.
func (r *Relay) mask(request requestHeader, frame []byte) (_ []byte, err error) {
	reply := request.key.Response()
	reply.SetVersion(request.version)
	_, body := parseReplyHeader(frame)
	if reply.IsFlexible() {
		kmsg.SkipTags(&body)
	}
	if err := reply.ReadFrom(body.Src); err != nil {
		return nil, err
	}
	replace := func(host *string, port *int32) {
		if *port <= 0 { // there is no such coordinator yet
			return
		}
		front, failure := r.Front(net.JoinHostPort(*host, strconv.Itoa(int(*port))))
		if err = errors.Join(err, failure); err == nil {
			addr := netip.MustParseAddrPort(front)
			*host, *port = addr.Addr().String(), int32(addr.Port())
		}
	}
	switch reply := reply.(type) {
	case *kmsg.MetadataResponse:
		for i := range reply.Brokers {
			replace(&reply.Brokers[i].Host, &reply.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		replace(&reply.Host, &reply.Port)
		for i := range reply.Coordinators {
			replace(&reply.Coordinators[i].Host, &reply.Coordinators[i].Port)
		}
	}
	masked := reply.AppendTo(slices.Clone(frame[:len(frame)-len(body.Src)]))
	binary.BigEndian.PutUint32(masked, uint32(len(masked)-sizeBytes))
	return masked, err
}
