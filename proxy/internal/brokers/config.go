package brokers

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"penstock/internal/setting"
)

// Config is the part of proxy.Config that decides addresses. Seeds is its Upstream.
type Config struct {
	Listen, Advertise string
	NodeIDBase        int32
	BrokerPorts       map[int32]int
	BrokerHost        string
	HasTLS            bool
	Seeds             []string
	Nodes             map[int32]string
}

// Validate reports the first mistake, under its key in Penstock's config file.
func (c Config) Validate() error {
	naming, err := c.naming()
	if err != nil {
		return err
	}
	if len(c.Seeds) == 0 {
		return setting.Under(setting.Invalid("brokers", "at least one broker's HOST:PORT is required"), "upstream")
	}
	for i, address := range c.Seeds {
		if err := checkBrokerAddress(address); err != nil {
			return setting.Under(err, "upstream", "brokers", i)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(c.Nodes)) {
		err := checkBrokerAddress(c.Nodes[node])
		if node < 0 {
			err = errNegativeNode
		}
		if err != nil {
			return setting.Under(err, "upstream", "nodes", strconv.Itoa(int(node)))
		}
	}
	if err := naming.checkRoomFor(slices.Sorted(maps.Keys(c.Nodes))); err != nil {
		return setting.Under(err, "node_id_base")
	}
	return nil
}

func checkBrokerAddress(address string) error {
	host, port, err := splitAddress(address)
	if err == nil && (host == "" || port == 0) {
		return fmt.Errorf("%q needs both a host and a port, as in kafka:9092", address)
	}
	return err
}

func splitAddress(address string) (string, int, error) {
	if _, bare, hasScheme := strings.Cut(address, "://"); hasScheme {
		return "", 0, fmt.Errorf("%q has a scheme; write only HOST:PORT, as in %s", address, bare)
	}
	host, digits, err := net.SplitHostPort(address)
	if err != nil || strings.ContainsAny(host, " ,/") {
		return "", 0, fmt.Errorf("%q is not one HOST:PORT, as in 127.0.0.1:9092", address)
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("the port of %q must be a number up to 65535", address)
	}
	return host, int(port), nil
}
