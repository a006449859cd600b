package cmd

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/bench"
	"penstock/feature/cli"
)

func runBench(t *testing.T, broker string, args ...string) (status int, stdout, stderr string) {
	t.Helper()
	var out, log strings.Builder
	status = run(t.Context(), append([]string{"bench", "--brokers", broker}, args...), &out, &log)
	return status, out.String(), log.String()
}

func TestBenchLogsInAndPrintsJSON(t *testing.T) {
	cluster := kfake.MustCluster(kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "load", "secret"))
	defer cluster.Close()
	t.Setenv("PENSTOCK_SASL_PASSWORD", "secret")

	status, stdout, stderr := runBench(t, cluster.ListenAddrs()[0], "--sasl-mechanism=SCRAM-SHA-512", "--sasl-username=load",
		"--create-topic", "--connections=2", "--requests=7", "--records=3", "--acks=1", "--output=json")
	var result bench.Result
	if err := json.Unmarshal([]byte(stdout), &result); err != nil || status != cli.ExitDone {
		t.Fatalf("status %d, %v: %s", status, err, stderr)
	}
	if result.Requests != 7 || result.Records != 21 || result.Partitions != 2 || result.InFlight != 5 {
		t.Errorf("got %+v", result)
	}
}

func TestBenchFailsAndNamesWhatTheBrokerRefused(t *testing.T) {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "penstock-bench"))
	defer cluster.Close()
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.PolicyViolation, Count: -1})

	status, stdout, stderr := runBench(t, cluster.ListenAddrs()[0], "--requests=4")
	if want := "4 × POLICY_VIOLATION"; status != cli.ExitFailed || !strings.Contains(stdout, want) || !strings.Contains(stderr, want) {
		t.Errorf("status %d\n%s\n%s", status, stdout, stderr)
	}
}

func TestBenchNamesTheFlagThatIsWrong(t *testing.T) {
	cluster := kfake.MustCluster(kfake.NumBrokers(1))
	defer cluster.Close()
	t.Setenv("PENSTOCK_SASL_PASSWORD", "")
	for args, want := range map[string]string{
		"--brokers=nowhere":                            `"nowhere" is not a HOST:PORT`,
		"--mode=consume":                               "--mode",
		"--duration=0":                                 "a run must end",
		"--duration=-1s":                               "--duration",
		"--connections=0":                              "--connections",
		"--in-flight=0":                                "--in-flight",
		"--rate=-1":                                    "--rate",
		"--acks=0":                                     "--acks",
		"--acks=1 --idempotent":                        "--idempotent=false",
		"--records=1000 --record-size=1000000":         "over 64 MiB",
		"--mode=fetch --connections=10000":             "over 4 GiB",
		"--output=values":                              "--output",
		"--tls-ca=" + t.TempDir() + "/none.pem":        "--tls-ca: the file cannot be read: no such file",
		"--sasl-role=reports":                          "--sasl-mechanism",
		"--sasl-mechanism=AWS_MSK_IAM --sasl-role=a":   "--sasl-role: give",
		"--sasl-mechanism=OAUTHBEARER --sasl-signer=a": "--sasl-signer:",
		"--sasl-mechanism=GSSAPI":                      "--sasl-kerberos-principal:",
		"--sasl-username=load":                         "--sasl-mechanism",
		"--sasl-mechanism=PLAIN --sasl-username=load":  "$PENSTOCK_SASL_PASSWORD",
	} {
		status, stdout, stderr := runBench(t, cluster.ListenAddrs()[0], strings.Fields(args)...)
		if status != cli.ExitUsage || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%s: status %d, output %q, error %q; want it to say %q", args, status, stdout, stderr, want)
		}
	}
}
