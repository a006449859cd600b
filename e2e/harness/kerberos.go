package harness

import (
	"fmt"
	"strings"
	"testing"

	"penstock/e2e/internal/kraft"
)

// The further listeners of the Kerberized cluster. They share one keytab.
const (
	// KerberosListener is SASL_SSL with GSSAPI and SCRAM-SHA-512. Its principal has the broker's own host, 127.0.0.1,
	// and a session with GSSAPI lasts only 3 seconds.
	KerberosListener = "KERBEROS"
	// FrontedListener is SASL_PLAINTEXT with GSSAPI. Its principal has the host FrontHost.
	FrontedListener = "FRONTED"
	// BriefFrontedListener is the same, but a session lasts only 3 seconds.
	BriefFrontedListener = "BRIEFFRONTED"
)

// FrontHost is a name for proxies that the broker does not advertise.
const FrontHost = "localhost"

// Kerberized is a scenario on a secured broker that takes Kerberos too.
type Kerberized struct {
	*Secured
	KDC *KDC
}

// StartKerberizedCluster marks the test as parallel and starts a KDC and one broker, with the id 1.
// It returns what begins a scenario in that test's subtests.
func (s *Suite) StartKerberizedCluster(t *testing.T) (begin func(*testing.T) *Kerberized) {
	t.Helper()
	t.Parallel()
	kdc := StartKDC(t, "PENSTOCK.TEST")
	keytab := kdc.Add(t, "kafka/127.0.0.1")
	kdc.Admin(t, "addprinc", "-randkey", "kafka/"+FrontHost)
	kdc.Admin(t, "ktadd", "-k", keytab, "kafka/"+FrontHost)
	cluster, err := s.startSecured(t, t.TempDir(), func(c *kraft.Config) {
		c.Env = kdc.Env(t.TempDir())
		for listener, host := range map[string]string{KerberosListener: "127.0.0.1", FrontedListener: FrontHost, BriefFrontedListener: FrontHost} {
			c.Listeners[listener] = "SASL_PLAINTEXT"
			prefix := "listener.name." + strings.ToLower(listener) + "."
			c.Properties[prefix+"sasl.enabled.mechanisms"] = "GSSAPI"
			if listener != FrontedListener {
				c.Properties[prefix+"gssapi.connections.max.reauth.ms"] = "3000"
			}
			c.Properties[prefix+"gssapi.sasl.jaas.config"] = kdc.JAAS("kafka/"+host, keytab, "isInitiator=false")
		}
		c.Listeners[KerberosListener] = "SASL_SSL"
		c.Properties["sasl.kerberos.service.name"] = "kafka"
		c.Properties["listener.name.kerberos.sasl.enabled.mechanisms"] += ",SCRAM-SHA-512"
		c.Properties["listener.name.kerberos.scram-sha-512.sasl.jaas.config"] = c.Properties["listener.name.login.scram-sha-512.sasl.jaas.config"]
	})
	Must(t, err)
	closeAfter(t, cluster.Cluster)
	return func(t *testing.T) *Kerberized {
		t.Parallel()
		return &Kerberized{s.onSecured(t, cluster), kdc}
	}
}

// JAAS is the setting with which Java logs in with a keytab.
func (k *KDC) JAAS(name, keytab string, options ...string) string {
	return fmt.Sprintf("com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true keyTab=%q principal=%q %s;",
		keytab, name+"@"+k.Realm, strings.Join(options, " "))
}
