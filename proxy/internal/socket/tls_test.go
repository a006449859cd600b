package socket

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"testing"

	"penstock/internal/testkit/pki"
)

// The loop depends on crypto/tls going on from any point at which a read failed
// with a temporary error. Its documentation does not promise that.
func TestCryptoTLSResumesARecordAfterATemporaryError(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		authority := pki.NewAuthority(t)
		config := authority.Trust(authority.Issue(t, "pin", "localhost"))
		config.MaxVersion, config.ServerName, config.SessionTicketsDisabled = version, "localhost", true
		near, far := net.Pipe()
		reader, writer := &tlsLayer{Conn: near}, &tlsLayer{Conn: far}
		reader.session, writer.session = tls.Server(reader, config), tls.Client(writer, config)
		shaken := make(chan error)
		go func() { shaken <- writer.session.HandshakeContext(t.Context()) }()
		if err := errors.Join(reader.session.HandshakeContext(t.Context()), <-shaken); err != nil {
			t.Fatal(err)
		}
		reader.Conn, writer.Conn, writer.encrypting = nil, nil, []byte{}

		want := bytes.Repeat([]byte("1234567"), 6000)
		if _, err := writer.session.Write(want); err != nil {
			t.Fatal(err)
		}
		var got []byte
		buffer := make([]byte, 1<<16)
		for piece := range slices.Chunk(writer.encrypting, 1) {
			reader.arrived = piece
			n, err := reader.session.Read(buffer)
			if n == 0 && err != (wouldBlock{}) { //nolint:errorlint // it must come back unwrapped
				t.Fatalf("got %v", err)
			}
			got = append(got, buffer[:n]...)
		}
		if !bytes.Equal(got, want) {
			t.Errorf("the %d bytes that were read are not the %d that were written", len(got), len(want))
		}
	}
}
