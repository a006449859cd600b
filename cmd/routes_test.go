package cmd

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/google/go-cmp/cmp"

	"penstock/feature/api"
	"penstock/internal/testkit"
)

func TestOpenAPIDescribesEveryRouteAndNoOther(t *testing.T) {
	s := startSample(t)
	response, err := http.DefaultClient.Do(testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.AdminAddr()+"/openapi.json", nil))(t))
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	document, err := openapi3.NewLoader().LoadFromIoReader(response.Body)
	if err == nil {
		err = document.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	type needs struct {
		Role          string
		Token, Ticket bool
	}
	served, described := map[string]needs{}, map[string]needs{}
	for _, r := range s.Routes() {
		path := strings.NewReplacer("...", "", "{$}", "").Replace(r.Path)
		served[r.Method+" "+path] = needs{map[api.Access]string{api.Reader: "read", api.Admin: "admin"}[r.Access], r.Access != api.Anyone, r.Ticket}
	}
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			var found needs
			found.Role, _ = operation.Extensions["x-role"].(string)
			security := document.Security
			if operation.Security != nil {
				security = *operation.Security
			}
			for _, way := range security {
				found.Token, found.Ticket = found.Token || way["token"] != nil, found.Ticket || way["ticket"] != nil
			}
			described[method+" "+path] = found
		}
	}
	if diff := cmp.Diff(served, described); diff != "" {
		t.Errorf("the routes (-) and openapi.yaml (+) differ:\n%s", diff)
	}
}

func TestOnlyProbesAndPagesAreOpenAndOnlyAdminsChangeThings(t *testing.T) {
	for _, r := range startSample(t).Routes() {
		want := api.Admin
		switch {
		case slices.Contains([]string{"/healthz", "/readyz", "/{$}", "/console/{file...}", "/openapi.json"}, r.Path):
			want = api.Anyone
		case r.Method == http.MethodGet && !strings.HasPrefix(r.Path, "/debug/"), r.Path == "/v1/tickets", r.Path == "/v1/rules/evaluate":
			want = api.Reader
		}
		if r.Access != want {
			t.Errorf("%s %s has the access %d, want %d", r.Method, r.Path, r.Access, want)
		}
	}
}
