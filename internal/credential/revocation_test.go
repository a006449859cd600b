package credential

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"io"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"penstock/internal/setting"
	"penstock/internal/testkit/pki"
)

// testPort is a listener whose settings a test replaces, as a reload does.
type testPort struct {
	t        *testing.T
	server   *pki.Authority
	listener *Listener
	config   *tls.Config
}

func newTestPort(t *testing.T, settings Listener, admit func([]*x509.Certificate) error) *testPort {
	d := &testPort{t: t, server: pki.NewAuthority(t)}
	d.reload(settings)
	d.config = ServerTLS(func() *Listener { return d.listener }, admit)
	return d
}

func (d *testPort) reload(settings Listener) {
	d.t.Helper()
	settings.KeyPair = keyPair(d.server.Issue(d.t, "proxy"))
	if err := settings.Load(setting.ReadFile); err != nil {
		d.t.Fatal(err)
	}
	d.listener = &settings
}

// shake gives the server's side of a handshake.
func (d *testPort) shake(client *tls.Config) (tls.ConnectionState, error) {
	d.t.Helper()
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		d.t.Fatal(err)
	}
	defer port.Close()
	done := make(chan struct{})
	defer func() { <-done }()
	go func() {
		defer close(done)
		if conn, err := tls.Dial("tcp", port.Addr().String(), client); err == nil {
			_, _ = io.Copy(io.Discard, conn) // takes the session ticket
			_ = conn.Close()
		}
	}()
	accepted, err := port.Accept()
	if err != nil {
		d.t.Fatal(err)
	}
	conn := tls.Server(accepted, d.config)
	defer conn.Close()
	err = conn.Handshake()
	return conn.ConnectionState(), err
}

// expect checks a handshake and Verify. An empty refusal means that both admit the pair.
func (d *testPort) expect(pair pki.Pair, refusal string) {
	d.t.Helper()
	client := d.server.Trust()
	client.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair.TLS, nil }
	_, shaken := d.shake(client)
	presented, _, _ := loadAuthorities(nil, "cert", pair.Cert)
	_, verified := d.listener.Verify(presented)
	for _, err := range []error{shaken, verified} {
		if refusal != "" {
			wantError(d.t, err, refusal)
		} else if err != nil {
			d.t.Errorf("%s is refused: %v", pair.TLS.Leaf.Subject, err)
		}
	}
}

func TestARevokedCertificateOrIntermediateIsRefused(t *testing.T) {
	root := pki.NewAuthority(t)
	kept, lost := root.Intermediate(t), root.Intermediate(t)
	beneathLost := lost.Intermediate(t)
	ann, bob := root.Issue(t, "ann"), kept.Issue(t, "bob")
	lists := root.Revoke(t, ann, lost.Pair) + kept.Revoke(t, bob)
	d := newTestPort(t, Listener{ClientCA: new(root.Cert + kept.Cert), CRL: &lists}, nil)
	d.expect(root.Issue(t, "ann"), "")
	d.expect(kept.Issue(t, "bob"), "")
	d.expect(ann, `"CN=ann", with serial number`)
	d.expect(bob, "has been revoked")
	d.expect(lost.Issue(t, "cy"), `"CN=intermediate`)
	d.expect(root.Until(time.Now().Add(-time.Minute)).Issue(t, "late"), "has expired")
	d.expect(pki.NewAuthority(t).Issue(t, "stranger"), "unknown authority")

	// A client that sends no chain is verified only as far as the nearest authority in client_ca.
	d.reload(Listener{ClientCA: new(root.Cert + lost.Cert + beneathLost.Cert), CRL: new(root.Revoke(t, lost.Pair))})
	alone := beneathLost.Issue(t, "dee")
	alone.TLS.Certificate = alone.TLS.Certificate[:1]
	d.expect(alone, "has been revoked")
}

func TestAListSpeaksOnlyForTheAuthorityThatSignedIt(t *testing.T) {
	one, namesake := pki.NewNamedAuthority(t, "clients"), pki.NewNamedAuthority(t, "clients")
	ann := one.Issue(t, "ann")
	d := newTestPort(t, Listener{ClientCA: new(one.Cert + namesake.Cert), CRL: new(namesake.Revoke(t, ann) + one.Revoke(t, one.Pair))}, nil)
	d.expect(ann, "")
}

func TestAListThatIsOutOfDateRefusesOnlyNewConnectionsOfItsAuthority(t *testing.T) {
	late, other := pki.NewAuthority(t), pki.NewAuthority(t)
	ann, bob := late.Issue(t, "ann"), late.Issue(t, "bob")
	d := newTestPort(t, Listener{ClientCA: new(late.Cert + other.Cert), CRL: new(late.Until(time.Now().Add(-time.Minute)).Revoke(t, bob))}, nil)
	d.expect(ann, "has been out of date since")
	d.expect(other.Issue(t, "cy"), "")
	wantError(t, d.listener.StaleList(time.Now()), "put a current list in crl")
	wantError(t, d.listener.Check([]*x509.Certificate{bob.TLS.Leaf, late.TLS.Leaf}), "has been revoked")
	if err := errors.Join(d.listener.Check([]*x509.Certificate{ann.TLS.Leaf, late.TLS.Leaf}), d.listener.StaleList(time.Now().Add(-time.Hour))); err != nil {
		t.Error(err)
	}
}

func TestAResumedSessionIsCheckedAgain(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		authority := pki.NewAuthority(t)
		ann := authority.Issue(t, "ann")
		var verdict error
		d := newTestPort(t, Listener{ClientCA: &authority.Cert}, func([]*x509.Certificate) error { return verdict })
		resume := func(change func()) error {
			client := d.server.Trust(ann)
			client.MaxVersion, client.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
			if _, err := d.shake(client); err != nil {
				t.Fatal(err)
			}
			change()
			state, err := d.shake(client)
			if !state.DidResume {
				t.Fatalf("%s: the session was not resumed (%v)", tls.VersionName(version), err)
			}
			return err
		}
		wantError(t, resume(func() { verdict = errors.New("not on the list") }), "not on the list")
		verdict = nil
		wantError(t, resume(func() { d.reload(Listener{ClientCA: &authority.Cert, CRL: new(authority.Revoke(t, ann))}) }), "has been revoked")
	}
}

func TestAnOptionalCertificateMustStillBeValid(t *testing.T) {
	authority := pki.NewAuthority(t)
	ann := authority.Issue(t, "ann")
	d := newTestPort(t, Listener{ClientCA: &authority.Cert, ClientAuth: "Optional", CRL: new(authority.Revoke(t, ann))},
		func([]*x509.Certificate) error { return errors.New("asked") })
	if _, err := d.shake(d.server.Trust()); err != nil || d.listener.RequiresCertificate() {
		t.Errorf("a certificate is required (%v)", err)
	}
	d.expect(ann, "has been revoked")
	d.expect(pki.NewAuthority(t).Issue(t, "stranger"), "unknown authority")
}

func derOf(text string) string {
	block, _ := pem.Decode([]byte(text))
	return string(block.Bytes)
}

func TestAListLoadsAsSavedOrSaysWhyNot(t *testing.T) {
	authority := pki.NewNamedAuthority(t, "clients")
	ann := authority.Issue(t, "ann")
	list := authority.Revoke(t, ann)
	extended := func(last int, value ...byte) string {
		return authority.SignList(t, x509.RevocationList{
			ExtraExtensions:           []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, last}, Critical: true, Value: value}},
			RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: ann.TLS.Leaf.SerialNumber, RevocationTime: time.Now()}},
		})
	}
	for content, want := range map[string]string{
		derOf(list): "has been revoked",
		"\uFEFFIssuer: clients\r\n" + strings.ReplaceAll(list, "\n", "\r\n"): "has been revoked",
		extended(28, 0x30, 0):         "has been revoked",
		extended(27, 2, 1, 1):         "is a delta",
		"":                            "crl: holds no revocation list",
		list + list[:100]:             "crl: a PEM block is damaged",
		derOf(list)[:100]:             "cut short",
		derOf(list) + derOf(list):     "has more after its first DER list",
		derOf(list) + "\n" + list:     "has more after its first DER list",
		list + derOf(list):            "mixes the two",
		ann.Key:                       "is it a certificate or a key?",
		pki.NewAuthority(t).Revoke(t): "is from no authority in client_ca",
		pki.NewNamedAuthority(t, "clients").Revoke(t): "is not signed by the authority of that name",
		"\x30\x04\x30\x02\x30\x00":                    "set crlnumber",
	} {
		listener := &Listener{KeyPair: keyPair(ann), ClientCA: &authority.Cert, CRL: new("list")}
		err := listener.Load(files{"list": content}.read)
		if err == nil {
			err = listener.Check([]*x509.Certificate{ann.TLS.Leaf})
		}
		wantError(t, err, want)
	}
	for want, listener := range map[string]*Listener{
		"crl: needs client_ca":         {CRL: &list},
		"client_auth: needs client_ca": {ClientAuth: "required"},
		"use required or optional":     {ClientCA: &authority.Cert, ClientAuth: "none"},
		"crl: a path or PEM text":      {ClientCA: &authority.Cert, CRL: new("")},
	} {
		listener.KeyPair = keyPair(ann)
		wantError(t, listener.Load(nil), want)
	}
}

// longList gives settings whose crl is a file of 100,000 serial numbers of the greatest length.
func longList(t testing.TB, authority *pki.Authority, last pki.Pair) Listener {
	entries := make([]x509.RevocationListEntry, 100_000)
	for i := range entries {
		entries[i] = x509.RevocationListEntry{SerialNumber: new(big.Int).SetBit(big.NewInt(int64(i)), 158, 1), RevocationTime: time.Now(), ReasonCode: 1}
	}
	entries[len(entries)-1].SerialNumber = last.TLS.Leaf.SerialNumber
	path := filepath.Join(t.TempDir(), "list")
	if err := os.WriteFile(path, []byte(authority.SignList(t, x509.RevocationList{RevokedCertificateEntries: entries})), 0o600); err != nil {
		t.Fatal(err)
	}
	return Listener{KeyPair: keyPair(last), ClientCA: &authority.Cert, CRL: &path}
}

func TestAListOfAHundredThousandLoads(t *testing.T) {
	authority := pki.NewAuthority(t)
	ann := authority.Issue(t, "ann")
	d := newTestPort(t, longList(t, authority, ann), nil)
	d.expect(ann, "has been revoked")
	d.expect(authority.Issue(t, "bob"), "")
}

func BenchmarkCheckAgainstAHundredThousand(b *testing.B) {
	authority := pki.NewAuthority(b)
	listener := longList(b, authority, authority.Issue(b, "ann"))
	if err := listener.Load(setting.ReadFile); err != nil {
		b.Fatal(err)
	}
	chain := []*x509.Certificate{authority.Issue(b, "bob").TLS.Leaf, authority.TLS.Leaf}
	for b.Loop() {
		if err := listener.Check(chain); err != nil {
			b.Fatal(err)
		}
	}
}
