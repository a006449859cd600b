package fakeaws

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// User is the principal of KeyID.
const User = "arn:aws:iam::" + Account + ":user/dummy"

// Role gives the ARN of a role. Any may be assumed.
func Role(name string) string { return "arn:aws:iam::" + Account + ":role/" + name }

// Session gives the principal of one who has assumed Role(role).
func Session(role, session string) string {
	return "arn:aws:sts::" + Account + ":assumed-role/" + role + "/" + session
}

// IAM stands in for STS, and for the check that MSK makes of a login. It is safe for any goroutine.
type IAM struct {
	// URL serves STS. Under /msk it takes a login's message, and answers with the principal or with 403 and the reason.
	URL string
	// Trap is the address of a proxy, for HTTP or SOCKS, that forwards nothing and fails the test if it is dialled.
	Trap string

	hosts []string

	mu       sync.Mutex
	keys     map[string]holder // by id
	lifetime time.Duration
	faults   map[string]*Fault // by role
	calls    []url.Values
	logins   []Login
}

type holder struct {
	aws.Credentials
	principal string
}

// StartIAM serves until the test ends. The hosts are the brokers' names.
func StartIAM(t testing.TB, hosts ...string) *IAM {
	i := &IAM{hosts: hosts, lifetime: time.Hour, faults: map[string]*Fault{}}
	i.keys = map[string]holder{KeyID: {aws.Credentials{AccessKeyID: KeyID, SecretAccessKey: Secret}, User}}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /", i.assumeRole)
	routes.HandleFunc("POST /msk", i.logIn)
	server, trap := httptest.NewServer(routes), httptest.NewUnstartedServer(http.NotFoundHandler())
	trap.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			t.Error("a program tried to reach an address that is not on loopback")
			_ = conn.Close()
		}
	}
	trap.Start()
	t.Cleanup(server.Close)
	t.Cleanup(trap.Close)
	i.URL, i.Trap = server.URL, trap.Listener.Addr().String()
	return i
}

// Environment is the package's Environment, with this STS and Trap.
func (i *IAM) Environment() []string {
	return append(Environment(), "AWS_ENDPOINT_URL_STS="+i.URL, "HTTP_PROXY=http://"+i.Trap, "HTTPS_PROXY=http://"+i.Trap,
		"AWS_ROLE_ARN=", "AWS_ROLE_SESSION_NAME=", "AWS_WEB_IDENTITY_TOKEN_FILE=",
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=", "AWS_CONTAINER_CREDENTIALS_FULL_URI=")
}

// SetLifetime applies to the keys that STS gives from now on.
func (i *IAM) SetLifetime(lifetime time.Duration) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.lifetime = lifetime
}

// Fail has STS answer calls for Role(role) with a fault, or under nil work again.
func (i *IAM) Fail(role string, fault *Fault) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.faults[Role(role)] = fault
}

// Calls lists the parameters of the calls to STS for Role(role).
func (i *IAM) Calls(role string) []url.Values {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(i.calls), func(call url.Values) bool { return call.Get("RoleArn") != Role(role) })
}

// Secrets lists every secret key and session token, and the signature of every login.
func (i *IAM) Secrets() (secrets []string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, key := range i.keys {
		secrets = append(secrets, key.SecretAccessKey, key.SessionToken)
	}
	for _, login := range i.logins {
		secrets = append(secrets, login.signature)
	}
	return slices.DeleteFunc(secrets, func(secret string) bool { return secret == "" })
}

// assumeRole serves AssumeRole and AssumeRoleWithWebIdentity. It checks only that the caller's key is known.
func (i *IAM) assumeRole(w http.ResponseWriter, r *http.Request) {
	i.mu.Lock()
	defer i.mu.Unlock()
	action := r.FormValue("Action")
	i.calls = append(i.calls, r.Form)
	var unknown *Fault
	caller := regexp.MustCompile(`Credential=([^/]+)`).FindStringSubmatch(r.Header.Get("Authorization"))
	if action == "AssumeRole" && (caller == nil || i.keys[caller[1]].principal == "") {
		unknown = &Fault{Status: http.StatusForbidden, Code: "InvalidClientTokenId"}
	}
	if fault := cmp.Or(i.faults[r.FormValue("RoleArn")], unknown); fault != nil {
		w.WriteHeader(fault.Status)
		_, _ = fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", fault.Code, fault.Message)
		return
	}
	key := i.issue(Session(path.Base(r.FormValue("RoleArn")), r.FormValue("RoleSessionName")))
	_, _ = fmt.Fprintf(w, "<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%s</SecretAccessKey>"+
		"<SessionToken>%s</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>",
		action, key.AccessKeyID, key.SecretAccessKey, key.SessionToken, key.Expires.UTC().Format(time.RFC3339Nano))
}

// Keys gives temporary keys of a principal, as STS would.
func (i *IAM) Keys(principal string) aws.Credentials {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.issue(principal)
}

func (i *IAM) issue(principal string) aws.Credentials {
	key := aws.Credentials{
		AccessKeyID: rand.Text(), SecretAccessKey: rand.Text(), SessionToken: rand.Text() + "+/=", // real ones have signs that need escaping
		CanExpire: true, Expires: time.Now().Add(i.lifetime),
	}
	i.keys[key.AccessKeyID] = holder{key, principal}
	return key
}
