package cli

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// stalling gives a proxy that sends the beginning of an answer, if any, and no more.
func stalling(t *testing.T, beginning string) *Remote {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if beginning != "" {
			_, _ = io.WriteString(w, beginning)
			_ = http.NewResponseController(w).Flush()
		}
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	api, err := newRemote(server.URL, credentials{})
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func TestAProxyThatNeverAnswersIsNotTakenForTheWrongPort(t *testing.T) {
	api := stalling(t, "")
	api.Patience = 50 * time.Millisecond
	for method, want := range map[string]string{http.MethodGet: "see the proxy's log", http.MethodDelete: "the change may be partly made"} {
		_, err := api.Call(t.Context(), method, "/", nil)
		if err == nil || !strings.Contains(err.Error(), "was reached, and has been silent for 50ms; "+want) || DidNothing(err) {
			t.Errorf("%s: got %v", method, err)
		}
	}
}

func TestAnAnswerThatStallsIsGivenUp(t *testing.T) {
	api := stalling(t, `{"leases":[`)
	body, err := api.Call(t.Context(), http.MethodGet, "/", nil)
	if err != nil {
		t.Fatal(err)
	}
	api.Patience, api.Out = 50*time.Millisecond, io.Discard
	err = PrintBody(api, body, CountView("leases"), func(answer *json.Decoder, each func(map[string]int) error) error {
		return DecodeList(answer, "leases", each, nil)
	})
	if err == nil || !strings.Contains(err.Error(), "the output is incomplete") || !strings.Contains(err.Error(), "silent for 50ms") {
		t.Errorf("got %v", err)
	}
}

func TestPathSegmentsHoldAnyText(t *testing.T) {
	if got := Path("v1", "..", "a/b?c#%"); got != "/v1/%2E%2E/a%2Fb%3Fc%23%25" {
		t.Errorf("got %s", got)
	}
}

func TestCredentialsThatCannotBeMeantAreRefusedBeforeAnythingIsSent(t *testing.T) {
	for want, given := range map[string]credentials{
		"not both":         {token: "0123456789abcdef", user: "ann", password: "secret"},
		"needs a password": {user: "ann"},
		"needs --user":     {passwordFile: "password"},
		"name alone":       {user: "User:ann", password: "secret"},
		"--client-cert":    {key: "ann.key"},
	} {
		if _, err := newRemote("", given); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := newRemote("penstock.example.com:19080", credentials{user: "ann", password: "secret"}); err == nil || !strings.Contains(err.Error(), "plain HTTP") {
		t.Errorf("a password for another machine: got %v", err)
	}
}
