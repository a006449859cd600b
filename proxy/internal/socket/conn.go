package socket

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// keepAlive finds a peer that vanished, within a minute.
func keepAlive() net.KeepAliveConfig {
	return net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 10 * time.Second, Count: 3}
}

// Conn is a TCP connection that has yet to move to a loop. Once it has TLS, Read and Write go through that.
type Conn struct {
	net.Conn
	// Dialled is the address that Dial was given.
	Dialled string

	tls   *tlsLayer
	early []byte // read along with the PROXY header
}

func (c *Conn) Read(into []byte) (int, error) {
	if c.tls != nil {
		return c.tls.session.Read(into)
	}
	return c.Conn.Read(into)
}

func (c *Conn) Write(b []byte) (int, error) {
	if c.tls != nil {
		return c.tls.session.Write(b)
	}
	return c.Conn.Write(b)
}

func (c *Conn) startTLS(side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) *tls.Conn {
	c.tls = &tlsLayer{Conn: c.Conn, arrived: c.early}
	c.tls.session, c.early = side(c.tls, config), nil
	return c.tls.session
}

// Reset closes the connection so that the peer sees a reset.
func (c *Conn) Reset() {
	_ = c.Conn.(*net.TCPConn).SetLinger(0)
	_ = c.Close()
}

// Detached is a connection on its way to a loop, which gives it to Open or closes it.
type Detached struct {
	// Early has been read from it already.
	Early []byte

	fd  int
	tls *tlsLayer
}

// Close is for a connection that is no longer wanted.
func (d Detached) Close() { _ = unix.Close(d.fd) }

// Detach takes the connection away from Go's own poller, and closes c.
func (c *Conn) Detach() (Detached, error) {
	defer func() { _ = c.Close() }()
	raw, err := c.Conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return Detached{}, err
	}
	d := Detached{Early: c.early, tls: c.tls}
	var dupErr error
	err = raw.Control(func(fd uintptr) { d.fd, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, dupErr); err != nil {
		return Detached{}, fmt.Errorf("moving a connection to an event loop: %w", err)
	}
	if c.tls != nil {
		c.tls.Conn = nil
	}
	return d, nil
}

// Pair gives a connection with one end for Go's poller and one for a loop.
func Pair() (net.Conn, Detached, error) {
	syscall.ForkLock.RLock() // macOS cannot set close-on-exec in the same call
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fds[0])
		unix.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, Detached{}, os.NewSyscallError("socketpair", err)
	}
	file := os.NewFile(uintptr(fds[0]), "in-process")
	defer func() { _ = file.Close() }() // the connection has a copy
	var conn net.Conn
	if err = unix.SetNonblock(fds[1], true); err == nil {
		conn, err = net.FileConn(file)
	}
	if err != nil {
		return nil, Detached{}, errors.Join(err, unix.Close(fds[1]))
	}
	return conn, Detached{fd: fds[1]}, nil
}
