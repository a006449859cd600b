package aws

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnAddressGivesTheRegionOfItsCalls(t *testing.T) {
	const there = ":ap-south-1:210987654321:"
	for destination, want := range map[string]string{
		"sqs: q":                                                        "eu-west-1",
		"sqs: http://127.0.0.1:1/210987654321/q":                        "eu-west-1",
		"sqs: arn:aws:sqs" + there + "q":                                "ap-south-1",
		"sns: arn:aws:sns" + there + "t":                                "ap-south-1",
		"kinesis: arn:aws:kinesis" + there + "stream/s":                 "ap-south-1",
		events + ", buses: ['arn:aws:events" + there + "event-bus/b']}": "ap-south-1",
	} {
		client, server := start(t, Config{}, nil)
		messages := messagesOf(t, destination, "{}")
		client.Send(t.Context(), messages)
		expectOutcomes(t, messages, "s")
		for _, c := range server.Calls() {
			if signature := c.Header.Get("Authorization"); !strings.Contains(signature, "/"+want+"/") {
				t.Errorf("%s: %s is signed %s", destination, c.Action, signature)
			}
			if owner := string(c.JSON["QueueOwnerAWSAccountId"]); c.Action == "GetQueueUrl" && (owner == `"210987654321"`) != strings.Contains(destination, "arn:") {
				t.Errorf("%s was looked up in the account %s", destination, owner)
			}
		}
	}
	if p, _ := queues.parse("https://sqs.ap-south-1.amazonaws.com/210987654321/q"); p.region != "ap-south-1" || p.name != "q" {
		t.Errorf("a queue's URL gave %+v", p)
	}
}

func TestTheSectionWinsOverTheEnvironment(t *testing.T) {
	_, other := start(t, Config{}, nil)
	t.Setenv("AWS_ENDPOINT_URL_KINESIS", other.URL)
	t.Setenv("AWS_MAX_ATTEMPTS", "3")
	client, server := start(t, Config{AccessKeyID: "own-key", SecretAccessKey: "own-secret", SessionToken: "own-token"},
		func(*call) *fault { return &fault{Status: 503} })
	client.Send(t.Context(), messagesOf(t, "kinesis: s", "a"))
	calls := server.Calls()
	if len(calls) != maxTries {
		t.Fatalf("the endpoint got %d calls", len(calls))
	}
	if header := calls[0].Header; !strings.Contains(header.Get("Authorization"), "=own-key/") || header.Get("X-Amz-Security-Token") != "own-token" {
		t.Errorf("the call has %v", header)
	}
}

func TestASinkIsDownUntilTheSDKsConfigLoads(t *testing.T) {
	file := filepath.Join(t.TempDir(), "config")
	t.Setenv("AWS_CONFIG_FILE", file)
	t.Setenv("AWS_PROFILE", "late")
	client, _ := start(t, Config{}, nil)
	messages := messagesOf(t, "kinesis: s", "a")
	client.Send(t.Context(), messages)
	expectOutcomes(t, messages, "D")
	expectError(t, "no profile", messages[0].Err, "loading the AWS SDK's config")

	profile := "[profile late]\naws_access_key_id = dummy-key\naws_secret_access_key = dummy-secret\n"
	expectError(t, file, os.WriteFile(file, []byte(profile), 0o600), "")
	client.Send(t.Context(), messages)
	expectOutcomes(t, messages, "s")
}

func TestASinkWithoutARegionSaysHowToGiveOne(t *testing.T) {
	client, _ := start(t, Config{}, nil)
	client.config.Region = ""
	messages := messagesOf(t, "sqs: q", "a")
	client.Send(t.Context(), messages)
	expectOutcomes(t, messages, "D")
	expectError(t, "no region", messages[0].Err, "set aws.region")
}

func TestAQueueIsLookedUpOnce(t *testing.T) {
	client, server := start(t, Config{}, nil)
	for range 2 {
		client.Send(t.Context(), messagesOf(t, "sqs: q", numbered(50, 1)...))
	}
	if lookUps, sent := len(server.Calls("GetQueueUrl")), len(server.Accepted()); lookUps != 1 || sent != 100 {
		t.Errorf("%d messages took %d look-ups", sent, lookUps)
	}
}

func TestTheDirectoryIsBounded(t *testing.T) {
	d := lookupCache{entries: map[destination]*lookupEntry{}}
	for i := range 2 * maxLookups {
		name := fmt.Sprint(i)
		if url, err := d.get(t.Context(), destination{name: name}, func() (string, error) { return name, nil }); url != name {
			t.Fatalf("%s gave %q, %v", name, url, err)
		}
	}
	if len(d.entries) != maxLookups {
		t.Errorf("it has %d entries", len(d.entries))
	}
}

// The issuers of credentials share their codes with those for a bad entry, which a route may be set to drop.
func TestAFailureToGetCredentialsIsNoRecordsFault(t *testing.T) {
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		_, _ = w.Write([]byte(`{"code":"ValidationError","message":"Request ARN is invalid"}`))
	}))
	defer issuer.Close()
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", issuer.URL)
	// These would come first in the SDK's chain, or be sent along.
	for _, name := range []string{
		"ACCESS_KEY_ID", "ACCESS_KEY", "SECRET_ACCESS_KEY", "SECRET_KEY", "WEB_IDENTITY_TOKEN_FILE", "DEFAULT_PROFILE",
		"CONTAINER_CREDENTIALS_RELATIVE_URI", "CONTAINER_AUTHORIZATION_TOKEN", "CONTAINER_AUTHORIZATION_TOKEN_FILE",
	} {
		t.Setenv("AWS_"+name, "")
	}
	for _, destination := range []string{"kinesis: s", "sns: " + topicARN, "sqs: {queue: {expr: /q}, allow: [q]}", events + "}"} {
		client, _ := start(t, Config{}, nil)
		messages := messagesOf(t, destination, `{"q":"q"}`)
		client.Send(t.Context(), messages)
		expectOutcomes(t, messages, "D")
		expectError(t, destination, messages[0].Err, "getting credentials: ValidationError: Request ARN is invalid")
	}
}
