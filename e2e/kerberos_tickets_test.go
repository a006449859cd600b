//go:build kafka

package e2e

import (
	"context"
	"encoding/asn1"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/twmb/franz-go/pkg/sasl"
	"go.yaml.in/yaml/v4"

	"penstock/e2e/client"
	"penstock/e2e/harness"
	"penstock/internal/credential"
	"penstock/internal/setting"
)

// withKerberos returns a section from KDC.SASL with some keys of its kerberos block changed.
func withKerberos(section harness.Section, keysAndValues ...string) harness.Section {
	for i := 0; i < len(keysAndValues); i += 2 {
		section["kerberos"].(harness.Section)[keysAndValues[i]] = keysAndValues[i+1]
	}
	return section
}

// loadMechanism loads a sasl section as the proxy does.
func loadMechanism(t *testing.T, section harness.Section) sasl.Mechanism {
	t.Helper()
	text, err := yaml.Marshal(section)
	harness.Must(t, err)
	var settings credential.SASL
	harness.Must(t, errors.Join(yaml.Unmarshal(text, &settings), settings.Load(setting.ReadFile)))
	return settings.Login()
}

// presentedTicket begins a login, and opens its ticket as the service would.
func presentedTicket(ctx context.Context, login sasl.Mechanism, host, serviceKeytab string) (messages.EncTicketPart, error) {
	_, first, err := login.Authenticate(ctx, host+":9092")
	if err != nil {
		return messages.EncTicketPart{}, err
	}
	const headerBytes = 13 // the mechanism's OID and the token's type: RFC 4121, 4.1
	var token asn1.RawValue
	if _, err := asn1.Unmarshal(first, &token); err != nil {
		return messages.EncTicketPart{}, err
	}
	var request messages.APReq
	keys, err := keytab.Load(serviceKeytab)
	if err = errors.Join(err, request.Unmarshal(token.Bytes[headerBytes:])); err == nil {
		err = request.Ticket.DecryptEncPart(keys, nil)
	}
	return request.Ticket.DecryptedEncPart, err
}

// It is not parallel, since it looks at every goroutine.
func TestKerberosTicketsAreSharedAndReplacedInTime(t *testing.T) {
	s := suite.On(t, "127.0.0.1:1") // for its waits; no broker is asked
	kdc := harness.StartKDC(t, "PENSTOCK.TEST")
	service := kdc.Add(t, "kafka/one")
	crowd := func(login sasl.Mechanism) (end time.Time) {
		var group sync.WaitGroup
		for i := range 100 {
			group.Go(func() {
				began := time.Now()
				ticket, err := presentedTicket(t.Context(), login, "One.", service)
				if err != nil || ticket.EndTime.Add(time.Second).Before(began) { // its times are in whole seconds
					t.Errorf("at %v a login got a ticket that ends at %v: %v", began, ticket.EndTime, err)
				}
				if i == 0 {
					end = ticket.EndTime
				}
			})
		}
		group.Wait()
		return end
	}

	steady := loadMechanism(t, kdc.SASL("steady", kdc.Add(t, "steady")))
	for range 10 {
		crowd(steady)
	}
	if granting, tickets := kdc.Issued("steady", "krbtgt/PENSTOCK.TEST"), kdc.Issued("steady", "kafka/one"); granting != 1 || tickets != 1 {
		t.Errorf("1,000 logins took %d ticket-granting tickets and %d others", granting, tickets)
	}

	brief := loadMechanism(t, kdc.SASL("brief", kdc.Add(t, "brief", "-maxlife", "3s")))
	first := crowd(brief)
	s.Until("a ticket that was issued after the first had ended", func() bool { return crowd(brief).After(first.Add(3 * time.Second)) })

	s.Eventually("nothing to be left running", func() error {
		var stacks strings.Builder
		harness.Must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		if strings.Contains(stacks.String(), "krb5") {
			return errors.New(stacks.String())
		}
		return nil
	})
}

func TestAKDCThatIsFrozenHoldsUpOnlyLoginsWithNoTicket(t *testing.T) {
	t.Parallel()
	s := suite.On(t, "127.0.0.1:1") // for its waits; no broker is asked
	kdc := harness.StartKDC(t, "PENSTOCK.TEST")
	service := kdc.Add(t, "kafka/one")
	login := loadMechanism(t, kdc.SASL("ann", kdc.Add(t, "ann", "-maxlife", "10s")))
	began := time.Now()
	first, err := presentedTicket(t.Context(), login, "one", service)
	harness.Must(t, err)

	kdc.Signal(syscall.SIGSTOP)
	s.Until("the ticket to be too old", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err = presentedTicket(ctx, login, "one", service)
		return err != nil
	})
	if served := time.Since(began); served < 8*time.Second || !errors.Is(err, context.DeadlineExceeded) && !strings.Contains(err.Error(), "no KDC answers") {
		t.Errorf("after %v a login got %v", served, err)
	}

	kdc.Signal(syscall.SIGCONT)
	s.Until("a new ticket", func() bool {
		next, err := presentedTicket(t.Context(), login, "one", service)
		return err == nil && next.EndTime.After(first.EndTime)
	})
}

func TestAFailedKerberosLoginNamesItsCause(t *testing.T) {
	t.Parallel()
	const password = "correct horse"
	kdc, ahead := harness.StartKDC(t, "PENSTOCK.TEST"), harness.StartKDC(t, "PENSTOCK.TEST", "-T", "600")
	dead := harness.StartKDC(t, "PENSTOCK.TEST")
	dead.Kill()
	kdc.Add(t, "kafka/one")
	kdc.Admin(t, "addprinc", "-pw", password, "typist")
	stale := func(name string, options ...string) harness.Section {
		old := kdc.Add(t, name, options...)
		kdc.Admin(t, "cpw", "-randkey", name)
		return kdc.SASL(name, old)
	}
	ann, early := kdc.Add(t, "ann"), ahead.Add(t, "early")
	for name, c := range map[string]struct {
		section harness.Section
		want    string
	}{
		"old keytab":                  {stale("old"), "the keytab's key is not the KDC's"},
		"old keytab, no preauth":      {stale("lax", "-requires_preauth"), "the keytab's key is not the KDC's"},
		"wrong password":              {withKerberos(kdc.SASL("typist", ""), "password", "in"+password), "the password is wrong"},
		"unknown principal":           {kdc.SASL("early", early), "does not know that principal"},
		"unknown service":             {withKerberos(kdc.SASL("ann", ann), "service_name", "kafak"), "kafak/one@PENSTOCK.TEST: the KDC does not know that service"},
		"locked account":              {kdc.SASL("locked", kdc.Add(t, "locked", "-allow_tix")), "the account is locked"},
		"clock skew":                  {ahead.SASL("early", early), "clock is too far"},
		"clock skew, no preauth":      {ahead.SASL("lax", ahead.Add(t, "lax", "-requires_preauth")), "clock is too far"},
		"KDC that refuses to connect": {dead.SASL("ann", ann), "no KDC answers"},
	} {
		_, _, err := loadMechanism(t, c.section).Authenticate(t.Context(), "one:9092")
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), password) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		t.Logf("%s: %v", name, err)
	}
}

func TestATicketComesFromTheRealmOfTheBrokersHost(t *testing.T) {
	t.Parallel()
	users, servers := harness.StartKDC(t, "USERS.TEST"), harness.StartKDC(t, "SERVERS.TEST")
	for _, kdc := range []*harness.KDC{users, servers} {
		kdc.Admin(t, "addprinc", "-pw", "trust", "krbtgt/SERVERS.TEST@USERS.TEST")
	}
	conf := filepath.Join(t.TempDir(), "krb5.conf")
	harness.Must(t, os.WriteFile(conf, fmt.Appendf(nil, "include %s\ninclude %s\n[domain_realm]\n.servers.test = SERVERS.TEST\n", users.Conf, servers.Conf), 0o600))
	login := loadMechanism(t, withKerberos(users.SASL("ann", users.Add(t, "ann")), "krb5_conf", conf))
	ctx, cancel := context.WithTimeout(t.Context(), client.Patience)
	defer cancel()
	ticket, err := presentedTicket(ctx, login, "b1.servers.test", servers.Add(t, "kafka/b1.servers.test"))
	if err != nil || ticket.CRealm != "USERS.TEST" || ticket.CName.PrincipalNameString() != "ann" {
		t.Errorf("got a ticket of %v at %q: %v", ticket.CName, ticket.CRealm, err)
	}
}
