package cmd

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
func stalling(t *testing.T, beginning string) *remote {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if beginning != "" {
			_, _ = io.WriteString(w, beginning)
			_ = http.NewResponseController(w).Flush()
		}
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	api, err := newRemote(server.URL, "", "")
	if err != nil {
		t.Fatal(err)
	}
	return api
}

func TestAProxyThatNeverAnswersIsNotTakenForTheWrongPort(t *testing.T) {
	api := stalling(t, "")
	api.patience = 50 * time.Millisecond
	for method, want := range map[string]string{http.MethodGet: "see the proxy's log", http.MethodDelete: "the change may be partly made"} {
		_, err := api.call(t.Context(), method, "/", nil)
		if err == nil || !strings.Contains(err.Error(), "was reached, and has been silent for 50ms; "+want) || wroteNothing(err) {
			t.Errorf("%s: got %v", method, err)
		}
	}
}

func TestAnAnswerThatStallsIsGivenUp(t *testing.T) {
	api := stalling(t, `{"leases":[`)
	body, err := api.call(t.Context(), http.MethodGet, "/", nil)
	if err != nil {
		t.Fatal(err)
	}
	api.patience, api.out = 50*time.Millisecond, io.Discard
	err = printBody(api, body, countView("leases"), func(answer *json.Decoder, each func(map[string]int) error) error {
		return decodeList(answer, "leases", each, nil)
	})
	if err == nil || !strings.Contains(err.Error(), "the output is incomplete") || !strings.Contains(err.Error(), "silent for 50ms") {
		t.Errorf("got %v", err)
	}
}
