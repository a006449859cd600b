package proxy

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/internal/whoami"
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

func (c *Conn) askName(versions kmsg.Response) {
	request := whoami.Request()
	request.Version = 1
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
	if principal := whoami.Principal(reply.(*kmsg.CreateDelegationTokenResponse)); principal != "" {
		c.auth.principal.Store(&principal)
	}
}
