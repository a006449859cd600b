package socket

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/pires/go-proxyproto"
)

// Listen opens a TCP port. With port 0 the kernel picks one.
func Listen(host string, port int) (net.Listener, error) {
	config := net.ListenConfig{KeepAliveConfig: keepAlive()}
	config.SetMultipathTCP(false) // Go's default for listeners, and an extra layer for every byte
	return config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
}

// AddressOf gives a TCP address in the one form that can be compared.
func AddressOf(address net.Addr) netip.AddrPort {
	tcp := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(tcp.Addr().Unmap().WithZone(""), tcp.Port())
}

// ReadProxyHeader reads a load balancer's PROXY header. It returns the client's
// address, or else the load balancer's own.
func (c *Conn) ReadProxyHeader() (netip.AddrPort, error) {
	reader, remote := bufio.NewReader(c.Conn), AddressOf(c.RemoteAddr())
	if _, err := reader.Peek(1); err != nil {
		return remote, err
	}
	header, err := proxyproto.Read(reader)
	if err != nil {
		return remote, fmt.Errorf("this address is listed in proxy_protocol.from, and sent no valid PROXY header: %w", err)
	}
	if source, _, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		remote = AddressOf(source)
	}
	early, _ := reader.Peek(reader.Buffered())
	c.early = slices.Clone(early)
	return remote, nil
}

// AcceptTLS shakes hands with a client. For one that speaks no TLS, the error is ErrProxyHeader or ErrPlainText.
func (c *Conn) AcceptTLS(config *tls.Config) (tls.ConnectionState, error) {
	session := c.startTLS(tls.Server, config)
	err := session.Handshake()
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && header.Conn != nil {
		if err = OtherProtocol(header.RecordHeader[:]); !errors.Is(err, ErrProxyHeader) {
			err = ErrPlainText
		}
	}
	return session.ConnectionState(), err
}
