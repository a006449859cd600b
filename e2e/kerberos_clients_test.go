//go:build kafka

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	krb5 "github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/keytab"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/kerberos"

	"penstock/e2e/client"
	"penstock/e2e/harness"
)

// kerberosUser is a principal, whose name has no realm, and its keytab.
type kerberosUser struct {
	*harness.Kerberized
	t            *testing.T
	name, keytab string
}

// newKerberosUser makes one that has no rights. The options are those of addprinc.
func newKerberosUser(t *testing.T, s *harness.Kerberized, base string, options ...string) kerberosUser {
	return kerberosUser{s, t, s.Name(base), s.KDC.Add(t, s.Name(base), options...)}
}

func (u kerberosUser) trusted() kerberosUser {
	u.GrantAll(u.name)
	return u
}

func (u kerberosUser) section() harness.Section { return u.KDC.SASL(u.name, u.keytab) }

// franz logs in as franz-go's own documentation has it.
func (u kerberosUser) franz(conn client.Conn, options ...kgo.Opt) *kgo.Client {
	keys, err := keytab.Load(u.keytab)
	harness.Must(u.t, err)
	conf, err := config.Load(u.KDC.Conf)
	harness.Must(u.t, err)
	login := krb5.NewWithKeytab(u.name, u.KDC.Realm, keys, conf)
	harness.Must(u.t, login.Login())
	return u.Franz(conn, append(options, kgo.SASL(kerberos.Auth{Client: login, Service: "kafka"}.AsMechanismWithClose()))...)
}

// kerberosWriter starts a stock producer. Once finish has returned, all that was sent is stored.
type kerberosWriter func(u kerberosUser, bootstrap, topic string) (send func(value string), finish func())

func franzWriter(u kerberosUser, bootstrap, topic string) (func(string), func()) {
	franz := u.franz(client.Conn{Bootstrap: bootstrap})
	return func(value string) { put(u.t, u.Scenario, franz, topic, 0, value) }, func() {}
}

func saramaWriter(u kerberosUser, bootstrap, topic string) (func(string), func()) {
	settings := sarama.NewConfig()
	settings.Producer.Return.Successes = true
	settings.Net.SASL.Enable, settings.Net.SASL.Mechanism = true, sarama.SASLTypeGSSAPI
	settings.Net.SASL.GSSAPI = sarama.GSSAPIConfig{
		AuthType: sarama.KRB5_KEYTAB_AUTH, KeyTabPath: u.keytab, KerberosConfigPath: u.KDC.Conf, ServiceName: "kafka", Username: u.name, Realm: u.KDC.Realm,
	}
	producer, err := sarama.NewSyncProducer([]string{bootstrap}, settings)
	harness.Must(u.t, err)
	u.t.Cleanup(func() { _ = producer.Close() })
	return func(value string) {
		_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(value)})
		harness.Must(u.t, err)
	}, func() {}
}

func javaWriter(u kerberosUser, bootstrap, topic string) (func(string), func()) {
	settings := filepath.Join(u.t.TempDir(), "producer.properties")
	harness.Must(u.t, os.WriteFile(settings, []byte(
		"security.protocol=SASL_PLAINTEXT\nsasl.kerberos.service.name=kafka\nsasl.jaas.config="+u.KDC.JAAS(u.name, u.keytab)), 0o600))
	return u.feed(u.JavaCommand("org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", bootstrap, "--topic", topic, "--command-config", settings))
}

// librdkafka's wheel for Python is built without GSSAPI.
func kcatWriter(u kerberosUser, bootstrap, topic string) (func(string), func()) {
	return u.feed(exec.Command("kcat", "-P", "-b", bootstrap, "-t", topic, "-X", "security.protocol=SASL_PLAINTEXT",
		"-X", "sasl.kerberos.keytab="+u.keytab, "-X", "sasl.kerberos.principal="+u.name))
}

// kafka-python needs the module gssapi, which has no wheel for Linux. So it runs on the system's Python, with Debian's python3-gssapi.
func kafkaPythonWriter(u kerberosUser, bootstrap, topic string) (func(string), func()) {
	packages := u.Spawn(u.PythonCommand("-c", "import site; print(site.getsitepackages()[0])")).Wait().Stdout
	cmd := exec.Command("/usr/bin/python3", "-B", "programs/python/kerberos_producer.py", bootstrap, topic)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+strings.TrimSpace(packages), "KRB5_CLIENT_KTNAME="+u.keytab)
	return u.feed(cmd)
}

// feed runs a program that writes the lines of its input.
func (u kerberosUser) feed(cmd *exec.Cmd) (send func(string), finish func()) {
	cmd.Env = append(cmd.Environ(), u.KDC.Env(u.t.TempDir())...)
	input, err := cmd.StdinPipe()
	harness.Must(u.t, err)
	program := u.Spawn(cmd)
	send = func(value string) {
		_, err := fmt.Fprintln(input, value)
		harness.Must(u.t, err)
	}
	return send, func() {
		harness.Must(u.t, input.Close())
		if code := program.Wait().Code; code != 0 {
			u.t.Fatalf("the producer's exit status is %d", code)
		}
	}
}
