// Package krb5 gets Kerberos tickets and keeps them fresh. It uses gokrb5 for
// single exchanges only: that library's own client is not safe for several
// goroutines, takes no context, and renews on a goroutine that must be stopped.
// Tickets is safe for any goroutine, and needs no closing.
package krb5

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/config"
	"github.com/jcmturner/gokrb5/v8/credentials"
	"github.com/jcmturner/gokrb5/v8/iana/nametype"
	"github.com/jcmturner/gokrb5/v8/messages"
	"github.com/jcmturner/gokrb5/v8/types"

	"penstock/internal/renewal"
)

// Tickets holds one account's tickets.
type Tickets struct {
	account Account
	profile *Profile
	held    renewal.Cache[service, messages.KDCRepFields]
}

// service is a principal of two parts, and the realm whose KDC is asked for it.
type service struct{ name, instance, realm string }

func (s service) String() string { return s.name + "/" + s.instance + "@" + s.realm }

func (s service) principal() types.PrincipalName {
	return types.PrincipalName{NameType: nametype.KRB_NT_PRINCIPAL, NameString: []string{s.name, s.instance}}
}

// NewTickets begins with no ticket.
func NewTickets(account Account, profile *Profile) *Tickets {
	return &Tickets{account: account, profile: profile}
}

// CanReplace reports that both would get their tickets with the same keys, from the same KDCs.
func (t *Tickets) CanReplace(other *Tickets) bool {
	return reflect.DeepEqual(t.account, other.account) && reflect.DeepEqual(t.profile, other.profile)
}

// For gives a client that holds a ticket for name/host, and so will not turn to the KDC. It is for one login.
func (t *Tickets) For(ctx context.Context, name, host string) (*client.Client, error) {
	wanted := service{name, host, cmp.Or(t.profile.realmOf(host), t.account.Realm)}
	reply, err := t.get(ctx, wanted)
	if err != nil {
		return nil, err
	}
	ticket, err := reply.Ticket.Marshal()
	if err != nil {
		return nil, err
	}
	var cache credentials.CCache
	cache.DefaultPrincipal.Realm, cache.DefaultPrincipal.PrincipalName = t.account.Realm, reply.CName
	// The client insists on a ticket-granting ticket, which it will not use, and on times by this machine's clock.
	for _, server := range []service{t.granting(t.account.Realm), wanted} {
		entry := &credentials.Credential{Key: reply.DecryptedEncPart.Key, Ticket: ticket, AuthTime: time.Now(), EndTime: time.Now().Add(time.Hour)}
		entry.Server.PrincipalName = server.principal()
		cache.Credentials = append(cache.Credentials, entry)
	}
	return client.NewFromCCache(&cache, &config.Config{})
}

// granting names the ticket with which the KDC of a realm is asked for others.
func (t *Tickets) granting(realm string) service { return service{"krbtgt", realm, t.account.Realm} }

// get replaces a ticket from half its life on. A call to the KDC takes no context, but
// ends by itself, since gokrb5 gives each KDC 5 s to accept and 5 s to answer.
func (t *Tickets) get(ctx context.Context, wanted service) (messages.KDCRepFields, error) {
	reply, err := t.held.Get(ctx, wanted, func(ctx context.Context) (messages.KDCRepFields, renewal.Term, error) {
		reply, err := t.ask(ctx, wanted)
		// Only the length is taken from the KDC's clock, which may differ from this one.
		times := reply.DecryptedEncPart
		life := min(times.EndTime.Sub(times.AuthTime), times.EndTime.Sub(times.StartTime))
		return reply, renewal.Term{Due: life / 2, Usable: life - life/10}, err
	})
	if err != nil && errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("the KDC has not answered with a Kerberos ticket for %s: %w", wanted, err)
	}
	return reply, err
}

func (t *Tickets) ask(ctx context.Context, wanted service) (reply messages.KDCRepFields, err error) {
	first := wanted == t.granting(t.account.Realm)
	var granting messages.KDCRepFields
	if !first {
		if granting, err = t.get(ctx, t.granting(wanted.realm)); err != nil {
			return reply, err
		}
	}
	c := t.account.client(t.profile.config())
	defer c.Destroy() // a referral to another realm starts a goroutine
	defer func() {
		if failure := recover(); failure != nil { // gokrb5 indexes a reply's lists unchecked
			err = fmt.Errorf("its reply is malformed: %v", failure)
		}
		if err != nil {
			err = t.account.explain(wanted.String(), err)
		}
	}()
	if !first {
		_, answer, err := c.TGSREQGenerateAndExchange(wanted.principal(), wanted.realm, granting.Ticket, granting.DecryptedEncPart.Key, false)
		return answer.KDCRepFields, err
	}
	request, err := messages.NewASReqForTGT(wanted.realm, c.Config, c.Credentials.CName())
	if err != nil {
		return reply, err
	}
	answer, err := c.ASExchange(wanted.realm, request, 0)
	return answer.KDCRepFields, err
}
