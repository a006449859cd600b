package fakeaws

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// signedKeys are spelled as in the signed URL. AWS_MSK_IAM sends them in lower case.
var signedKeys = []string{"Action", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-Security-Token", "X-Amz-SignedHeaders"}

// Login is an attempt to log in to MSK.
type Login struct {
	// Principal is empty if the key is not known, and Refusal if the login was accepted.
	Principal, Refusal string
	Host, KeyID        string

	signature string
}

// Logins lists the attempts of a principal.
func (i *IAM) Logins(principal string) []Login {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(i.logins), func(login Login) bool { return login.Principal != principal })
}

func (i *IAM) logIn(w http.ResponseWriter, r *http.Request) {
	message, _ := io.ReadAll(r.Body) // half a message is refused
	login := i.Check(message)
	if login.Refusal != "" {
		http.Error(w, login.Refusal, http.StatusForbidden)
		return
	}
	_, _ = io.WriteString(w, login.Principal)
}

// Check judges the message of AWS_MSK_IAM, or the token of OAUTHBEARER.
// It works the signature out by hand, and so shares no code with a signer.
func (i *IAM) Check(message []byte) (login Login) {
	i.mu.Lock()
	defer i.mu.Unlock()
	defer func() { i.logins = append(i.logins, login) }()
	read, hosts := readPayload, i.hosts
	if !json.Valid(message) {
		read, hosts = readToken, []string{"kafka." + Region + ".amazonaws.com"}
	}
	host, query, err := read(message)
	if err != nil {
		return Login{Refusal: "Invalid authentication payload"}
	}
	id, scope, _ := strings.Cut(query.Get("X-Amz-Credential"), "/")
	key := i.keys[id]
	login = Login{Principal: key.principal, Host: host, KeyID: id, signature: query.Get("X-Amz-Signature")}
	query.Del("X-Amz-Signature")
	signedAt, _ := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	validity, _ := time.ParseDuration(query.Get("X-Amz-Expires") + "s")
	switch {
	case !slices.Contains(hosts, host):
		login.Refusal = "Hostname verification failed"
	case scope != signedAt.Format("20060102/")+Region+"/kafka-cluster/aws4_request":
		login.Refusal = "Credential should be scoped to a valid region"
	case time.Since(signedAt).Abs() > min(validity, 15*time.Minute):
		login.Refusal = "Signature expired"
	case key.Expired():
		login.Refusal = "The security token has expired"
	case key.principal == "" || query.Get("X-Amz-Security-Token") != key.SessionToken || query.Get("Action") != "kafka-cluster:Connect" ||
		login.signature != signature(key.SecretAccessKey, scope, host, query):
		login.Refusal = "Access denied"
	}
	return login
}

func readPayload(message []byte) (host string, query url.Values, err error) {
	var fields map[string]string
	if json.Unmarshal(message, &fields) != nil || fields["version"] != "2020_10_22" || fields["user-agent"] == "" {
		return "", nil, errors.New("not a payload")
	}
	query = url.Values{"X-Amz-Signature": {fields["x-amz-signature"]}}
	for _, key := range signedKeys {
		if value, found := fields[strings.ToLower(key)]; found {
			query.Set(key, value)
		}
	}
	return fields["host"], query, nil
}

func readToken(token []byte) (host string, query url.Values, err error) {
	text, err := base64.RawURLEncoding.DecodeString(string(token))
	if err != nil {
		return "", nil, err
	}
	address, err := url.Parse(string(text))
	if err != nil {
		return "", nil, err
	}
	query = address.Query()
	query.Del("User-Agent") // added after signing
	return address.Host, query, nil
}

// signature is that of Signature Version 4, for a GET of / with only the host header signed.
func signature(secret, scope, host string, query url.Values) string {
	request := fmt.Appendf(nil, "GET\n/\n%s\nhost:%s\n\nhost\n%x", strings.ReplaceAll(query.Encode(), "+", "%20"), host, sha256.Sum256(nil))
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", query.Get("X-Amz-Date"), scope, sha256.Sum256(request))
	sum := []byte("AWS4" + secret)
	for _, part := range append(strings.Split(scope, "/"), toSign) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(part))
		sum = mac.Sum(nil)
	}
	return fmt.Sprintf("%x", sum)
}
