package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"penstock/e2e/client"
	"penstock/e2e/internal/child"
	"penstock/e2e/internal/ports"
)

// KDC is MIT's key distribution center for one realm, on loopback. It reads none of the machine's
// Kerberos files, and nothing that uses its Conf asks DNS. It is safe for use from any goroutine.
type KDC struct {
	*child.Process
	Realm, Addr string
	// Conf is the path of a krb5.conf for its clients.
	Conf string

	dir      string
	database sync.Mutex
}

// StartKDC starts a KDC that stops when the test ends. The arguments are for krb5kdc.
func StartKDC(t *testing.T, realm string, args ...string) *KDC {
	t.Helper()
	reserved, err := ports.Reserve()
	Must(t, err)
	t.Cleanup(reserved.Release)
	k := &KDC{Realm: realm, Addr: ports.Addr(reserved.First), dir: t.TempDir()}
	k.Conf = filepath.Join(k.dir, "krb5.conf")
	Must(t, os.WriteFile(k.Conf, fmt.Appendf(nil, `[libdefaults]
default_realm = %[1]s
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
qualify_shortname = ""
[realms]
%[1]s = {
  kdc = %[2]s
}
`, realm, k.Addr), 0o600))
	Must(t, os.WriteFile(filepath.Join(k.dir, "kdc.conf"), fmt.Appendf(nil, `[realms]
%[1]s = {
  kdc_listen = %[2]s
  kdc_tcp_listen = %[2]s
  database_name = %[3]s/principals
  key_stash_file = %[3]s/stash
  default_principal_flags = +preauth
}
[logging]
kdc = FILE:%[3]s/log
`, realm, k.Addr, k.dir), 0o600))
	k.run(t, "kdb5_util", "create", "-s", "-P", "master key")
	k.Process, err = child.Start(k.command("krb5kdc", append([]string{"-n"}, args...)...))
	Must(t, err)
	t.Cleanup(k.Kill)
	for deadline := time.Now().Add(client.Patience); ; time.Sleep(pollInterval) {
		conn, err := net.Dial("tcp", k.Addr)
		if err == nil {
			Must(t, conn.Close())
			return k
		}
		if !k.Running() || time.Now().After(deadline) {
			t.Fatalf("the KDC did not start: %v\n%s", err, k.log())
		}
	}
}

// Env points MIT's library and Java at this KDC, and at a ticket cache in dir.
func (k *KDC) Env(dir string) []string {
	return []string{
		"KRB5_CONFIG=" + k.Conf, "KRB5CCNAME=FILE:" + filepath.Join(dir, "tickets"),
		"JAVA_TOOL_OPTIONS=-Djava.security.krb5.conf=" + k.Conf,
	}
}

func (k *KDC) command(program string, args ...string) *exec.Cmd {
	path, err := exec.LookPath(program)
	if err != nil {
		path = "/usr/sbin/" + program // Debian's place for it, which only root has on its PATH
	}
	cmd := exec.Command(path, args...)
	cmd.Env = append(append(os.Environ(), k.Env(k.dir)...), "KRB5_KDC_PROFILE="+filepath.Join(k.dir, "kdc.conf"))
	return cmd
}

func (k *KDC) run(t *testing.T, program string, args ...string) {
	t.Helper()
	k.database.Lock()
	defer k.database.Unlock()
	if out, err := k.command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %v: %v\n%s\nOn Debian it comes with krb5-kdc and krb5-admin-server.", program, args, err, out)
	}
}

// Admin runs one command of kadmin.
func (k *KDC) Admin(t *testing.T, args ...string) {
	t.Helper()
	k.run(t, "kadmin.local", append([]string{"-p", "admin"}, args...)...)
}

// Add makes a principal with random keys, and returns the path of its keytab. The options are those of addprinc.
func (k *KDC) Add(t *testing.T, name string, options ...string) string {
	t.Helper()
	keytab := filepath.Join(t.TempDir(), "keytab")
	k.Admin(t, append(append([]string{"addprinc", "-randkey"}, options...), name)...)
	k.Admin(t, "ktadd", "-norandkey", "-k", keytab, name)
	return keytab
}

// Issued counts the tickets that a principal has been given for a service. Neither name has its realm.
func (k *KDC) Issued(name, service string) (count int) {
	for line := range strings.Lines(k.log()) {
		if strings.Contains(line, "ISSUE:") && strings.Contains(line, fmt.Sprintf(" %s@%s for %s@", name, k.Realm, service)) {
			count++
		}
	}
	return count
}

func (k *KDC) log() string {
	text, _ := os.ReadFile(filepath.Join(k.dir, "log")) // there is none before the first line
	return string(text)
}

// SASL is the section with which a proxy logs in with a keytab.
func (k *KDC) SASL(name, keytab string) Section {
	return Section{"mechanism": "GSSAPI", "kerberos": Section{"principal": name + "@" + k.Realm, "keytab": keytab, "krb5_conf": k.Conf}}
}
