package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"penstock/e2e/internal/kraft"
	"penstock/internal/testkit/fakeaws"
)

// The further listeners of the stand-in for MSK. Both are SASL_SSL, and take IAM by AWS_MSK_IAM and by OAUTHBEARER.
const (
	IAMListener = "IAM"
	// BriefIAMListener has sessions of only 3 seconds.
	BriefIAMListener = "IAMBRIEF"
)

const (
	// MSKHost is the broker's name, beside 127.0.0.1 and localhost. Nothing may look it up.
	MSKHost = "b-1.test.abc123.c2.kafka." + fakeaws.Region + ".amazonaws.com"
	// OtherHost is a name that JVMs resolve to loopback, and that is not the broker's.
	OtherHost = "proxy.penstock.test"
)

// MSK is a scenario on a secured broker that takes IAM. Kafka's ACLs stand in for IAM's policies, with ARNs as the users.
type MSK struct {
	*Secured
	IAM *fakeaws.IAM
	// Env confines a Go program or a JVM to loopback, and gives it the dummy keys.
	Env []string
}

// StartMSK marks the test as parallel and starts one broker, with the id 1.
// It returns what begins a scenario in that test's subtests.
func (s *Suite) StartMSK(t *testing.T) (begin func(*testing.T) *MSK) {
	t.Helper()
	t.Parallel()
	iam := fakeaws.StartIAM(t, "127.0.0.1", "localhost", MSKHost)
	env := append(iam.Environment(), confinedJava(t, iam.Trap))
	cluster, err := s.startSecured(t, t.TempDir(), func(c *kraft.Config) {
		c.Env = env
		port := iam.URL[strings.LastIndex(iam.URL, ":")+1:]
		for listener, session := range map[string]string{IAMListener: "0", BriefIAMListener: "3000"} {
			c.Listeners[listener] = "SASL_SSL"
			prefix := "listener.name." + strings.ToLower(listener) + "."
			c.Properties[prefix+"sasl.enabled.mechanisms"] = "AWS_MSK_IAM,OAUTHBEARER"
			for mechanism, module := range map[string]string{
				"aws_msk_iam": "MskLoginModule", "oauthbearer": "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
			} {
				c.Properties[prefix+mechanism+".sasl.jaas.config"] = fmt.Sprintf(`%s required port=%q unsecuredLoginStringClaim_sub="broker";`, module, port)
				c.Properties[prefix+mechanism+".sasl.server.callback.handler.class"] = "MskLoginModule$Checker"
				c.Properties[prefix+mechanism+".connections.max.reauth.ms"] = session
			}
		}
	})
	Must(t, err)
	closeAfter(t, cluster.Cluster)
	return func(t *testing.T) *MSK {
		t.Parallel()
		return &MSK{s.onSecured(t, cluster), iam, slices.Clip(env)}
	}
}

// confinedJava is the variable that leaves a JVM no names but this machine's, and no way but the trap to other addresses.
func confinedJava(t *testing.T, trap string) string {
	machine, err := os.Hostname()
	Must(t, err)
	hosts := filepath.Join(t.TempDir(), "hosts")
	Must(t, os.WriteFile(hosts, []byte("127.0.0.1 localhost "+machine+" "+OtherHost+"\n"), 0o600))
	host, port, _ := net.SplitHostPort(trap)
	options := "JAVA_TOOL_OPTIONS=-Djdk.net.hosts.file=" + hosts
	for _, proxy := range []string{"http.proxy", "https.proxy", "socksProxy"} {
		options += fmt.Sprintf(" -D%sHost=%s -D%sPort=%s", proxy, host, proxy, port)
	}
	return options
}

// StartProxy is the scenario's, with Env.
func (s *MSK) StartProxy(config string) *Proxy {
	s.t.Helper()
	p := s.NewProxy()
	p.Env = s.Env
	p.Configure(config)
	p.Start()
	return p
}

// AWSJavaCommand is JavaCommand with Env, and with AWS's library for IAM on the class path.
func (s *MSK) AWSJavaCommand(class string, args ...string) *exec.Cmd {
	s.t.Helper()
	jars, err := s.suite.installer.Dir("msk-iam")
	Must(s.t, err)
	cmd := s.JavaCommand(class, args...)
	cmd.Args[slices.Index(cmd.Args, "-classpath")+1] += ":" + filepath.Join(jars, "*")
	// Java's SDK takes an empty variable for a setting.
	cmd.Env = slices.DeleteFunc(slices.Clone(s.Env), func(variable string) bool { return strings.HasSuffix(variable, "=") })
	return cmd
}
