package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"penstock/internal/setting"
)

// DefaultServer is where a proxy's HTTP side listens unless it is told otherwise.
const DefaultServer = "http://127.0.0.1:19080"

const (
	connectTimeout  = 10 * time.Second
	answerTimeout   = 2 * time.Minute
	maxProblemBytes = 64 << 10
)

// Remote calls a running proxy's HTTP API and prints what it answers.
type Remote struct {
	server *url.URL
	// authorization is the header, or "".
	authorization string
	client        *http.Client
	// Patience is the longest wait for an answer to begin, and for each further part of it.
	Patience time.Duration
	Format   OutputFormat
	Out      io.Writer
	errOut   io.Writer
}

// WithRemote gives command the flags that every command that talks to a proxy
// shares, and makes work its body.
func WithRemote(command *cobra.Command, work func(ctx context.Context, remote *Remote, args []string) error) *cobra.Command {
	flags := command.Flags()
	// The environment is read late, so that --help never shows a token as a default.
	fromFlagOrEnvironment := func(name, short, usage string) func() string {
		variable := "PENSTOCK_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		value := flags.StringP(name, short, "", usage+" (or $"+variable+")")
		return func() string { return strings.TrimSpace(cmp.Or(*value, os.Getenv(variable))) }
	}
	server := fromFlagOrEnvironment("server", "", "`URL` of the proxy's HTTP side; "+DefaultServer+" if not given")
	token := fromFlagOrEnvironment("token", "", "one of the proxy's admin.tokens, or an OIDC token")
	user := fromFlagOrEnvironment("user", "", "Kafka user `name`, whose password is in $PENSTOCK_PASSWORD or --password-file")
	passwordFile := fromFlagOrEnvironment("password-file", "", "`file` that holds the password of --user")
	cert := fromFlagOrEnvironment("client-cert", "", "PEM `file` of your client certificate")
	key := fromFlagOrEnvironment("client-key", "", "PEM `file` of its key, if that is not in --client-cert")
	ca := fromFlagOrEnvironment("ca", "", "PEM `file` of the authority that signed the proxy's certificate")
	output := fromFlagOrEnvironment("output", "o", "`format`: table, json or values; table if not given")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output",
		cobra.FixedCompletions([]string{"table", "json", "values"}, cobra.ShellCompDirectiveNoFileComp)))

	command.RunE = func(command *cobra.Command, args []string) error {
		remote, err := newRemote(server(), credentials{
			token: token(), user: user(), password: setting.Secret(os.Getenv("PENSTOCK_PASSWORD")), passwordFile: passwordFile(), ca: ca(), cert: cert(), key: key(),
		})
		if err != nil {
			return Usage(err)
		}
		defer remote.client.CloseIdleConnections()
		remote.Out, remote.errOut = command.OutOrStdout(), command.ErrOrStderr()
		if remote.Format, err = ParseOutputFormat(output()); err != nil {
			return Usage(err)
		}
		return work(command.Context(), remote, args)
	}
	return command
}

func newRemote(server string, given credentials) (*Remote, error) {
	server = cmp.Or(server, DefaultServer)
	if !strings.Contains(server, "://") {
		scheme := "http://"
		if given.ca+given.cert != "" {
			scheme = "https://"
		}
		server = scheme + server
	}
	address, err := url.Parse(server)
	if err != nil || address.Host == "" || address.User != nil || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("--server must look like http://HOST:PORT or https://HOST:PORT")
	}
	authorization, err := given.authorization(address)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout: connectTimeout,
	}
	if transport.TLSClientConfig, err = given.tls(); err != nil {
		return nil, err
	}
	// The API never redirects, and a token must not follow one that something else sends.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Remote{server: address, authorization: authorization, Patience: answerTimeout, client: &http.Client{Transport: transport, CheckRedirect: stay}}, nil
}

// Path joins path segments, each of which may hold any text.
func Path(segments ...string) string {
	var path strings.Builder
	for _, segment := range segments {
		if segment == "." || segment == ".." {
			path.WriteString("/" + strings.Repeat("%2E", len(segment)))
			continue
		}
		path.WriteString("/" + url.PathEscape(segment))
	}
	return path.String()
}

// Call returns the body of a successful answer, which the caller closes. The
// server's problem document becomes the error; a 400 is wrong usage.
func (r *Remote) Call(ctx context.Context, method, path string, query url.Values) (io.ReadCloser, error) {
	return r.Send(ctx, method, path, query, nil)
}

// Send is Call with a document as the JSON body, unless it is nil. A
// json.RawMessage in it loses its spaces and is otherwise sent as it is.
func (r *Remote) Send(ctx context.Context, method, path string, query url.Values, document any) (io.ReadCloser, error) {
	var body bytes.Buffer
	if document != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(document); err != nil {
			return nil, err
		}
	}
	target := strings.TrimSuffix(r.server.String(), "/") + path
	if len(query) > 0 {
		target += "?" + query.Encode()
	}
	request, err := http.NewRequestWithContext(ctx, method, target, &body)
	if err != nil {
		return nil, err
	}
	if document != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if r.authorization != "" {
		request.Header.Set("Authorization", r.authorization)
	}
	response, err := r.do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 == 2 {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	return nil, r.explainRefusal(response)
}

// do gives up on a proxy that falls silent, before its answer or within it.
func (r *Remote) do(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(request.Context())
	body := &patientBody{remote: r, changes: request.Method != http.MethodGet, cancel: cancel}
	// Connecting has shorter limits, so when this one ends the proxy has been reached.
	timer := time.AfterFunc(r.Patience, cancel)
	response, err := r.client.Do(request.WithContext(ctx))
	if inTime := timer.Stop(); err != nil {
		if cancel(); !inTime {
			return nil, body.explainSilence()
		}
		return nil, r.explainUnreachable(err)
	}
	body.in, response.Body = response.Body, body
	return response, nil
}

// patientBody counts only the time spent in Read, so a slow reader of the output loses nothing.
type patientBody struct {
	remote  *Remote
	in      io.ReadCloser
	changes bool
	cancel  context.CancelFunc
	silent  bool
}

func (b *patientBody) Read(into []byte) (int, error) {
	timer := time.AfterFunc(b.remote.Patience, b.cancel)
	n, err := b.in.Read(into)
	// A JSON decoder may drop an error and read again.
	if b.silent = !timer.Stop() || b.silent; b.silent {
		err = b.explainSilence()
	}
	return n, err
}

func (b *patientBody) Close() error {
	defer b.cancel()
	return b.in.Close()
}

func (b *patientBody) explainSilence() error {
	hint := "see the proxy's log"
	if b.changes {
		hint = "the change may be partly made, so check before you ask again"
	}
	return fmt.Errorf("%s was reached, and has been silent for %v; %s", b.remote.server, b.remote.Patience, hint)
}

func (r *Remote) explainUnreachable(err error) error {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	hint := "--server is the address in admin.listen, not the Kafka port"
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		hint = "name its authority with --ca, and use a host that the certificate lists"
	} else if errors.Is(err, http.ErrSchemeMismatch) {
		hint = "use http:// in --server"
	} else if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		hint = "if admin.tls asks for a certificate, give one that it admits with --client-cert"
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		hint = "start the proxy, or give its admin.listen address with --server"
	}
	return fmt.Errorf("no answer from %s: %w; %s", r.server, err, hint)
}

func (r *Remote) explainRefusal(response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxProblemBytes))
	var problem struct {
		Detail  string
		Accepts []string
	}
	switch {
	case strings.Contains(string(body), "HTTP request to an HTTPS server"):
		return fmt.Errorf("%s speaks TLS; use https:// in --server", r.server.Host)
	case json.Unmarshal(body, &problem) != nil || problem.Detail == "":
		return fmt.Errorf("%s answered %q, and not as Penstock would; check --server", r.server, response.Status)
	}
	refused := &Refusal{Status: response.StatusCode, detail: problem.Detail, Document: body}
	switch response.StatusCode {
	case http.StatusBadRequest:
		return Usage(refused)
	case http.StatusUnauthorized:
		flags := "--token"
		for _, kind := range problem.Accepts {
			flags += map[string]string{"password": " or --user", "certificate": " or --client-cert"}[kind]
		}
		return fmt.Errorf("%w (see %s)", refused, flags)
	}
	return refused
}

// Refusal is a problem document from the proxy.
type Refusal struct {
	Status   int
	detail   string
	Document []byte
}

func (r *Refusal) Error() string { return r.detail }

// DidNothing reports whether a request failed before the proxy began to act on it.
func DidNothing(err error) bool {
	if refused, ok := errors.AsType[*Refusal](err); ok {
		return refused.Status < http.StatusInternalServerError
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && (failed.Op == "dial" || failed.Op == "proxyconnect") {
		return true
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return untrusted || errors.Is(err, http.ErrSchemeMismatch)
}
