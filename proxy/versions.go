package proxy

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"penstock/wire"
)

// versionCap offers clients only what both the broker and the proxy speak. A
// version that the proxy cannot read might carry an address or a topic past it.
type versionCap struct{}

func (versionCap) Wants(key kmsg.Key) Interest {
	if key == kmsg.ApiVersions {
		return Early
	}
	return Ignore
}

func (v versionCap) Open(*Conn) Handler { return v }

func (versionCap) Close() {}

func (versionCap) Request(r *Request) Verdict {
	newest, _ := wire.MaxVersion(kmsg.ApiVersions)
	if r.Version() <= newest {
		r.OnReply(capVersions)
		return Forward
	}
	// As a broker does, in a v0 body: the client then asks again.
	reply := kmsg.NewPtrApiVersionsResponse()
	reply.ErrorCode = kerr.UnsupportedVersion.Code
	reply.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.ApiVersions.Int16(), MaxVersion: newest}}
	return r.answer(reply)
}

// versionsErrorCode reads the one field that every ApiVersions reply begins with.
func versionsErrorCode(r *Reply) int16 { return (&kbin.Reader{Src: r.Body()}).Int16() }

func capVersions(r *Reply) Verdict {
	if versionsErrorCode(r) == kerr.UnsupportedVersion.Code {
		return Forward // a v0 body, whatever was asked, which offers less than was asked
	}
	r.conn.handshake = r.Version()
	return edit(r, func(reply *kmsg.ApiVersionsResponse) bool {
		reply.ApiKeys = slices.DeleteFunc(reply.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
			newest, known := wire.MaxVersion(kmsg.Key(api.ApiKey))
			return !known || api.MinVersion > newest
		})
		for i := range reply.ApiKeys {
			api := &reply.ApiKeys[i]
			newest, _ := wire.MaxVersion(kmsg.Key(api.ApiKey))
			api.MaxVersion = min(api.MaxVersion, newest)
		}
		return true
	})
}
