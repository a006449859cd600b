package grant

import (
	"encoding/json"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/kafka"
)

const read, write = kmsg.ACLOperationRead, kmsg.ACLOperationWrite

func sample() []kafka.ACL {
	return slices.Concat(
		kafka.TopicACLs("a", read), kafka.TopicACLs("b", write, kmsg.ACLOperationDescribeConfigs), kafka.GroupACLs("$a b", read), kafka.TopicACLs("c.*", read),
		kafka.ACLs(kmsg.ACLResourceTypeTransactionalId, "", write), kafka.ACLs(kmsg.ACLResourceTypeUser, "User:CN=*", kmsg.ACLOperationCreateTokens),
	)
}

func TestResourcesThatNeedTheSameShareACommand(t *testing.T) {
	const start = "kafka-acls.sh --bootstrap-server a:1,b:2 --command-config admin.properties --add --allow-principal 'User:CN=a b,O=c' --operation "
	got := Target{Brokers: []string{"a:1", "b:2"}, Secured: true, Principal: "User:CN=a b,O=c"}.Commands(sample())
	if diff := cmp.Diff([]string{
		start + "Read --topic a --group '$a b'",
		start + "Write --operation DescribeConfigs --topic b",
		start + "Read --resource-pattern-type prefixed --topic c.",
		start + `Write --transactional-id "${TRANSACTIONAL_ID:?}"`,
		start + "CreateTokens --resource-pattern-type prefixed --user-principal User:CN=",
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestNoCommandGrantsAnotherNameThanWasMeant(t *testing.T) {
	for _, principal := range []string{"", "User:*", "User:ann "} {
		if got := (Target{Principal: principal}).Commands(kafka.TopicACLs("a", read)); !strings.Contains(got[0], `--allow-principal "User:${PRINCIPAL:?}" `) {
			t.Errorf("%q: got %q", principal, got)
		}
	}
	for _, group := range []string{"a *", " a", "a\x00b"} {
		if got := (Target{}).Commands(kafka.GroupACLs(group, read)); len(got) != 1 || !strings.HasPrefix(got[0], "# ") {
			t.Errorf("%q: got %q", group, got)
		}
	}
}

func TestAShellReadsAnyQuotedTextAsOneWord(t *testing.T) {
	random, pieces := rand.New(rand.NewPCG(1, 2)), strings.Split("a|7|'|\"|\\|$|`|!|#|~|=|*|;|&|(|{|,|}| |\n|\t|\x1b|\xff|ö|\u202e|\u00a0|-|$(false)", "|")
	texts, script := []string{""}, `printf '%s\0' ''`
	for range 2000 {
		var text string
		for range 1 + random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		texts, script = append(texts, text), script+" "+quote(text)
	}
	if strings.ContainsFunc(script, func(r rune) bool { return !unicode.IsPrint(r) }) {
		t.Error("a terminal could not show every word")
	}
	output, err := exec.Command("bash", "-c", script).Output()
	if diff := cmp.Diff(texts, strings.Split(strings.TrimSuffix(string(output), "\x00"), "\x00")); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestAPolicySpellsOutWhatKafkaImplies(t *testing.T) {
	var policy struct{ Statement []statement }
	if err := json.Unmarshal([]byte(Policy(sample())), &policy); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, s := range policy.Statement {
		got = append(got, strings.NewReplacer("kafka-cluster:", "", arnStart, "", arnCluster, "").Replace(strings.Join(append(s.Action, s.Resource...), " ")))
	}
	if diff := cmp.Diff([]string{
		"Connect WriteDataIdempotently cluster",
		"DescribeTopic ReadData topic/a topic/c.*",
		"AlterGroup DescribeGroup group/${$}a b",
		"DescribeTopic DescribeTopicDynamicConfiguration WriteData topic/b",
		"AlterTransactionalId DescribeTransactionalId transactional-id/TRANSACTIONAL_ID",
	}, got); diff != "" {
		t.Error(diff)
	}
}
