package proxy

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// awaitName holds the first request of a client that has logged in with Kerberos, whose ticket the proxy
// cannot open, until the broker has been asked who that is. Otherwise all such clients would be one principal.
// Once is enough, since a broker lets nobody authenticate again as another (KIP-368).
func (c *Conn) awaitName() Verdict {
	if !c.auth.askingName {
		c.auth.askingName = true
		c.Ask(kmsg.NewPtrApiVersionsRequest(), c.askName)
	}
	return Park
}

// askName asks for a delegation token with a renewer that is no user. Kafka refuses that, whatever the client's
// rights and even with tokens off, and its refusal names the would-be owner, after sasl.kerberos.principal.to.local.rules.
func (c *Conn) askName(versions kmsg.Response) {
	request := &kmsg.CreateDelegationTokenRequest{
		Version: 1, MaxLifetimeMillis: 1, Renewers: []kmsg.CreateDelegationTokenRequestRenewer{{PrincipalType: "Nobody", PrincipalName: ownClientID}},
	}
	for _, api := range versions.(*kmsg.ApiVersionsResponse).ApiKeys {
		if api.ApiKey == request.Key() && api.MinVersion <= request.Version && request.Version <= api.MaxVersion {
			c.Ask(request, c.noteName)
			return
		}
	}
	c.auth.unnamed = false // a broker would close the connection for an API that it lacks
}

func (c *Conn) noteName(reply kmsg.Response) {
	c.auth.unnamed = false
	// Other refusals may come from a stage that names everybody ANONYMOUS.
	if refusal := reply.(*kmsg.CreateDelegationTokenResponse); refusal.ErrorCode == kerr.InvalidPrincipalType.Code && refusal.PrincipalName != "" {
		c.auth.principal.Store(new(refusal.PrincipalType + ":" + refusal.PrincipalName))
	}
}
